/* libFuzzer's entry points. If NFLTR_FUZZ_SEEDS names a directory, the target's seeds are written there. */

#include "base/fs.h"
#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fuzz_add_seed(Bytes seed) {
        static unsigned n_seeds;
        _cleanup_free_ char *path = xasprintf("%s/seed-%u", getenv("NFLTR_FUZZ_SEEDS"), n_seeds++);

        if (write_file(path, seed, 0644) < 0)
                abort();
}

void fuzz_add_text(const char *text) {
        _cleanup_free_ char *copy = xstrdup(text);

        for (char *p = copy; *p; p++)
                if (*p == '\'')
                        *p = '"';
        fuzz_add_seed(bytes_from_string(copy));
}

char *fuzz_string(Bytes input) {
        return xstrndup((const char *) input.data, input.size);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
        if (getenv("NFLTR_FUZZ_SEEDS"))
                fuzz_make_seeds();
        return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        fuzz(BYTES(data, size));
        return 0;
}
