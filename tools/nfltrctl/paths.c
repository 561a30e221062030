#include <glob.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "nfltrctl/paths.h"

char *path_absolute(const char *path) {
        _cleanup_free_ char *directory = path[0] == '/' ? NULL : get_current_dir_name();

        return directory ? xasprintf("%s/%s", directory, path) : xstrdup(path);
}

char **paths_matching(const char *directory, const char *pattern) {
        _cleanup_(globfree) glob_t matches = {};
        _cleanup_buffer_ Buffer full = {};
        char **paths = NULL;

        for (const char *c = directory; *c; c++)
                buffer_printf(&full, "%s%c", strchr("*?[{\\", *c) ? "\\" : "", *c);
        buffer_printf(&full, "/%s", pattern);

        if (glob(buffer_string(&full), GLOB_BRACE, NULL, &matches) == 0)
                STRV_FOREACH(match, matches.gl_pathv)
                        strv_add(&paths, *match);
        return paths;
}
