#include <fnmatch.h>
#include <sys/un.h>

#include "base/parse.h"
#include "base/text.h"
#include "net/target.h"

#define UNIX_PREFIX "unix:"

static int parse_path(const char *path, Target *ret, Error *error) {
        size_t size_max = sizeof((struct sockaddr_un) {}.sun_path) - 1;

        if (path[0] != '/' || strlen(path) > size_max)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A socket's path must be absolute, and have at most %zu bytes.", size_max);

        *ret = (Target) {};
        STRING_COPY(ret->place, path);
        return 0;
}

int target_parse(const char *text, Target *ret, Error *error) {
        if (startswith(text, UNIX_PREFIX))
                return parse_path(text + strlen(UNIX_PREFIX), ret, error);

        bool is_port = text[strspn(text, "0123456789")] == '\0';
        _cleanup_free_ char *address = xasprintf("%s%s", is_port ? "localhost:" : "", text), *host = NULL;
        uint16_t port = 0;

        if (parse_address(address, &host, &port) < 0 || port == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "\"%s\" is not PORT, HOST:PORT or unix:PATH. Ports go from 1 to 65535.",
                                 text);

        *ret = (Target) { .port = port };
        STRING_COPY(ret->place, host);
        return 0;
}

char *target_format(const Target *target) {
        return target->port > 0 ? format_address(target->place, target->port) :
                                  xasprintf(UNIX_PREFIX "%s", target->place);
}

/* A socket that is merely missing may come later. */
int target_check(const Target *target, const Daemon *daemon, Error *error) {
        const char *path = target->place;

        if (target->port > 0 || access(path, W_OK) >= 0)
                return 0;

        bool is_forbidden = errno == EACCES;
        if (daemon->layout.scope == SCOPE_SYSTEM &&
            fnmatch("/@(home|root|run/user|tmp|var/tmp)/*", path, FNM_EXTMATCH) == 0)
                return error_set(
                        error, ERROR_PERMISSION_DENIED,
                        "The unit nfltr-%s hides %s, like all in home directories and /tmp. Put the "
                        "socket under /run, or use a port.",
                        daemon->name, path);
        if (is_forbidden)
                return error_set(
                        error, ERROR_PERMISSION_DENIED,
                        "The user of nfltr-%s may not write to %s. Give it that right, such as with "
                        "SupplementaryGroups= in its unit.",
                        daemon->name, path);
        return 0;
}
