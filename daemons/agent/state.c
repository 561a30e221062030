#include <sys/stat.h>

#include "agent/state.h"
#include "base/fs.h"

char *state_path(const char *name) {
        return xasprintf("%s/.nfltr/%s", getenv("HOME") ?: "/nonexistent", name);
}

bool state_has(const char *name) {
        _cleanup_free_ char *path = state_path(name);
        struct stat st;

        return lstat(path, &st) >= 0 && S_ISREG(st.st_mode);
}

char *state_read(const char *name) {
        _cleanup_free_ char *path = state_path(name);
        _cleanup_buffer_ Buffer text = {};

        return state_has(name) && read_file(path, MIB, &text) >= 0 ? buffer_take_string(&text) : NULL;
}

int state_write(const char *name, Bytes data) {
        _cleanup_free_ char *directory = state_path(""), *path = state_path(name);

        int r = make_directory(directory, 0700);
        if (r < 0)
                return r;

        state_forget(name);
        return write_in_place(path, data, O_CREAT | O_EXCL, 0600);
}

void state_forget(const char *name) {
        _cleanup_free_ char *path = state_path(name);

        (void) remove_tree(path);
}
