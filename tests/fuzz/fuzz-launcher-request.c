#include <sys/stat.h>

#include "fuzz.h"
#include "launcher/request.h"

void fuzz(Bytes input) {
        static const mode_t types[] = { S_IFREG, S_IFREG, S_IFIFO, S_IFREG };
        Request request;
        Error error;

        for (size_t n_fds = 0; n_fds <= ELEMENTSOF(types); n_fds++) {
                if (request_parse(input, types, n_fds, &request, &error) < 0)
                        continue;

                assert(request.operation == LAUNCHER__OPERATION__OPERATION_PROBE ||
                       agent_id_is_valid(request.agent_id) ||
                       (request.operation == LAUNCHER__OPERATION__OPERATION_REMOVE && !request.agent_id[0] &&
                        random_id_is_valid(request.cache)));
                assert(n_fds == (request.operation == LAUNCHER__OPERATION__OPERATION_LAUNCH ? N_LAUNCH_FDS :
                                 request_is_inspection(&request)                            ? N_INSPECT_FDS :
                                                                                              0));
        }
}

void fuzz_make_seeds(void) {
        /* Serial 1 launches turn 1 of an agent. */
        fuzz_add_text("\010\001\020\001\032\015a0123456789ab\040\001");
}
