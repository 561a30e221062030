#include <sys/stat.h>

#include "base/proto.h"
#include "launcher/request.h"

static int check_launch(const Launcher__Request *m, const mode_t *fd_types, size_t n_fds, Error *error) {
        if (m->turn == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Turns count from 1.");
        if (n_fds != N_LAUNCH_FDS || !S_ISREG(fd_types[LAUNCH_FD_JOB]) ||
            !S_ISREG(fd_types[LAUNCH_FD_SPOOL]) || !S_ISFIFO(fd_types[LAUNCH_FD_COMMANDS]))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A launch carries three descriptors: two files and a FIFO.");
        return 0;
}

static int check_exec(const mode_t *fd_types, size_t n_fds, Error *error) {
        if (n_fds != N_EXEC_FDS || !S_ISSOCK(fd_types[EXEC_FD_CONTROL]))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A command carries a socket, and standard input, output and error.");

        /* It would lead out of the sandbox. */
        for (size_t i = 0; i < n_fds; i++)
                if (S_ISDIR(fd_types[i]))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "Standard input, output and error cannot be directories.");
        return 0;
}

static bool names_agent(const Launcher__Request *m) {
        if (m->operation == LAUNCHER__OPERATION__OPERATION_REMOVE)
                return m->agent_id[0] || !m->cache[0];
        return m->operation != LAUNCHER__OPERATION__OPERATION_PROBE &&
               m->operation != LAUNCHER__OPERATION__OPERATION_EXEC;
}

int request_parse(Bytes datagram, const mode_t *fd_types, size_t n_fds, Request *ret, Error *error) {
        *ret = (Request) {};

        if (datagram.size > REQUEST_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "The request is too long.");

        _cleanup_proto_ Launcher__Request *m = proto_unpack(&launcher__request__descriptor, datagram);
        if (!m)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The request is malformed.");

        *ret = (Request) { .serial = m->serial,
                           .operation = m->operation,
                           .turn = m->turn,
                           .shared = m->shared,
                           .reload = m->reload };

        if (!protobuf_c_enum_descriptor_get_value(&launcher__operation__descriptor, m->operation))
                return error_set(error, ERROR_UNIMPLEMENTED,
                                 "The launcher does not know operation %d. Restart it after an upgrade.",
                                 (int) m->operation);

        if ((m->mirror[0] && !random_id_is_valid(m->mirror)) ||
            (m->cache[0] && !random_id_is_valid(m->cache)))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The key of a mirror or a cache is 32 hexadecimal digits.");
        STRING_COPY(ret->mirror, m->mirror);
        STRING_COPY(ret->cache, m->cache);

        if (names_agent(m)) {
                if (!agent_id_is_valid(m->agent_id))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "The request has no valid agent id.");
                STRING_COPY(ret->agent_id, m->agent_id);
        }

        if (m->operation == LAUNCHER__OPERATION__OPERATION_LAUNCH)
                return check_launch(m, fd_types, n_fds, error);
        if (request_is_exec(ret))
                return check_exec(fd_types, n_fds, error);
        if (request_is_inspection(ret))
                return n_fds == N_INSPECT_FDS && S_ISREG(fd_types[0]) && S_ISREG(fd_types[1]) ?
                               0 :
                               error_set(error, ERROR_INVALID_ARGUMENT, "An inspection carries two files.");
        if (n_fds > 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "This request carries no descriptors.");
        return 0;
}
