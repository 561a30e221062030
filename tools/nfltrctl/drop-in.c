#include "nfltrctl/drop-in.h"
#include "base/alloc.h"
#include "base/fs.h"

int drop_in_update(const char *directory, const char *name, const char *text, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/%s", directory, name);
        _cleanup_buffer_ Buffer old = {};

        int r = read_file(path, MIB, &old);
        if (text ? r >= 0 && streq(buffer_string(&old), text) : r == -ENOENT)
                return 0;

        r = text ? make_directory(directory, 0755) : errno_result(unlink(path));
        if (r >= 0 && text)
                r = write_file(path, bytes_from_string(text), 0644);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 1;
}
