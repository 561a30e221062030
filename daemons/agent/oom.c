#include "agent/oom.h"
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

uint64_t oom_kill_count(void) {
        _cleanup_free_ char *cgroup = read_line("/proc/self/cgroup", "0::");
        if (!cgroup)
                return 0;

        _cleanup_free_ char *path = xasprintf("/sys/fs/cgroup%s/memory.events", cgroup);
        _cleanup_free_ char *count = read_line(path, "oom_kill ");
        return count ? strtoull(count, NULL, 10) : 0;
}
