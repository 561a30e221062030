/* A look into a workspace, beside which lies a secret. */

#include <sys/stat.h>

#include "agent/look.h"
#include "base/fs.h"
#include "base/proto.h"
#include "fuzz.h"

#define SECRET "outside"

static const char *workspace(void) {
        static char *path;

        if (path)
                return path;

        _cleanup_close_ int top = open(fuzz_directory(), O_PATH | O_CLOEXEC);
        _cleanup_free_ char *secret = xasprintf("%s/" SECRET, fuzz_directory()),
                            *file = xasprintf("%s/w/d/f", fuzz_directory());

        assert(mkdirat(top, "w", 0700) == 0 && mkdirat(top, "w/d", 0700) == 0 &&
               mkfifoat(top, "w/p", 0600) == 0 && symlinkat("..", top, "w/u") == 0 &&
               symlinkat(secret, top, "w/d/s") == 0);
        assert(write_file(secret, bytes_from_string(SECRET), 0600) >= 0 &&
               write_file(file, bytes_from_string("inside"), 0600) >= 0);
        return path = xasprintf("%s/w", fuzz_directory());
}

void fuzz(Bytes input) {
        _cleanup_proto_ Worker__Look *look = proto_unpack(&worker__look__descriptor, input);
        _cleanup_proto_ Worker__Sight *sight = NULL;
        _cleanup_buffer_ Buffer out = {};

        if (!look)
                return;

        look_take(workspace(), look, &out);
        assert(frame_take(&out, MIB, &worker__sight__descriptor, &sight) > 0);
        assert(sight->file_size == 0 || sight->file_size == strlen("inside"));
        for (size_t i = 0; i < sight->n_entries; i++)
                assert(sight->entries[i]->name.len == 1 && sight->entries[i]->name.data[0] != 'w');
}

void fuzz_make_seeds(void) {
        char *paths[] = { "", "d/f", "/workspace/d/s", "u/" SECRET, "d/../../" SECRET, "p" };

        for (size_t i = 0; i < 2 * ELEMENTSOF(paths); i++) {
                Worker__Look look = WORKER__LOOK__INIT;
                _cleanup_buffer_ Buffer seed = {};

                look.path = paths[i / 2];
                look.is_listing = i % 2;
                look.size = 100;
                proto_pack(&seed, &look);
                fuzz_add_seed(buffer_bytes(&seed));
        }
}
