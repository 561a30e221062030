#include "nfltrctl/packages.h"
#include "base/alloc.h"
#include "base/bytes.h"
#include "base/program.h"

int packages_require(const char *daemons, Error *error) {
        _cleanup_strv_ char **names = strv_split(daemons, " ");
        _cleanup_buffer_ Buffer missing = {};
        size_t n_missing = 0;

        STRV_FOREACH(name, names) {
                /* A package is named like its daemon. */
                _cleanup_free_ char *package = xasprintf("nfltr-%s", *name), *path = program_path(package);

                if (access(path, F_OK) < 0)
                        buffer_printf(&missing, n_missing++ > 0 ? " %s" : "%s", package);
        }
        if (n_missing == 0)
                return 0;
        return error_set(error, ERROR_DAEMON_UNREACHABLE, "This needs %s not installed. Install: %s",
                         n_missing > 1 ? "packages that are" : "a package that is", buffer_string(&missing));
}
