#include "base/cgroup.h"
#include "base/fs.h"

/* Returns the rest of the file's line that starts with @prefix, or NULL. */
static char *read_line(const char *path, const char *prefix) {
        _cleanup_buffer_ Buffer text = {};
        _cleanup_free_ char *start = xasprintf("\n%s", prefix);

        buffer_printf(&text, "\n");
        const char *line = read_file(path, 64 * KIB, &text) < 0 ? NULL : strstr(buffer_string(&text), start);
        if (!line)
                return NULL;

        line += strlen(start);
        return xstrndup(line, strcspn(line, "\n"));
}

char *cgroup_file(const char *name) {
        _cleanup_free_ char *cgroup = read_line("/proc/self/cgroup", "0::");

        return cgroup ? xasprintf("/sys/fs/cgroup%s/%s", cgroup, name) : NULL;
}

uint64_t cgroup_oom_kills(void) {
        _cleanup_free_ char *path = cgroup_file("memory.events");
        _cleanup_free_ char *count = path ? read_line(path, "oom_kill ") : NULL;

        return count ? strtoull(count, NULL, 10) : 0;
}
