/* libFuzzer's entry points. If NFLTR_FUZZ_SEEDS names a directory, the target's seeds are written there. */

#include <sys/mman.h>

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

char *fuzz_line(Bytes *input) {
        const uint8_t *end = memchr(input->data, '\n', input->size);
        Bytes line = end ? BYTES(input->data, (size_t) (end - input->data)) : *input;

        *input = bytes_skip(*input, line.size + !!end);
        return fuzz_string(line);
}

int fuzz_file(Bytes input) {
        static int fd = -1;

        if (fd < 0)
                fd = memfd_create("input", MFD_CLOEXEC);
        if (ftruncate(fd, 0) < 0 || pwrite(fd, input.data, input.size, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
                abort();
        return fd;
}

static void remove_directory(void) {
        (void) remove_tree(fuzz_directory());
}

const char *fuzz_directory(void) {
        static char *directory;

        if (!directory) {
                directory = must(mkdtemp(xstrdup("/tmp/nfltr-fuzz-XXXXXX")));
                atexit(remove_directory);
        }
        return directory;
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
