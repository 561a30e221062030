#include <ctype.h>
#include <fnmatch.h>

#include "base/parse.h"
#include "base/text.h"
#include "base/tunnel-text.h"

#define ALLOW_ENTRIES_MAX 64
#define ROLE_PREFIX "role:"

int service_name_parse(const char *text, char ret[static NAME_SIZE], Error *error) {
        if (name_normalize(text, ret) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A service's name is " NAME_RULE ".");
        return 0;
}

int service_address_parse(const char *text, ServiceAddress *ret, Error *error) {
        const char *slash = strchr(text, '/');
        _cleanup_free_ char *machine = xstrndup(text, strcspn(text, "/"));

        *ret = (ServiceAddress) {};
        if (!slash || name_normalize(machine, ret->machine) < 0 ||
            name_normalize(slash + 1, ret->service) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "\"%.140s\" is not MACHINE/SERVICE, such as build1/web.", text);
        return 0;
}

static bool is_allow_entry(const char *entry) {
        const char *role = startswith(entry, ROLE_PREFIX);

        if (role)
                return streq(role, "owner") || streq(role, "hub") || streq(role, "node");
        return strlen(entry) < NAME_SIZE &&
               entry[strspn(entry, "abcdefghijklmnopqrstuvwxyz0123456789._-*?")] == '\0';
}

int allow_parse(const char *text, char ***ret, Error *error) {
        _cleanup_strv_ char **entries = strv_split(text, WHITESPACE ",");

        if (strv_length(entries) == 0 || strv_length(entries) > ALLOW_ENTRIES_MAX)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Allow 1 to %d names, patterns or roles.",
                                 ALLOW_ENTRIES_MAX);

        STRV_FOREACH(entry, entries) {
                for (char *c = *entry; *c; c++)
                        *c = (char) tolower((unsigned char) *c);
                if (!is_allow_entry(*entry))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "Cannot allow \"%.70s\". Give a machine's name, a pattern such as "
                                         "'ci-*', role:owner, role:hub or role:node.",
                                         *entry);
        }

        *ret = TAKE_PTR(entries);
        return 0;
}

bool allow_permits(char *const *allow, const char *name, const char *role) {
        STRV_FOREACH(entry, allow) {
                const char *wanted = startswith(*entry, ROLE_PREFIX);

                if (wanted ? streq(wanted, role) || (streq(wanted, "hub") && streq(role, "owner")) :
                             fnmatch(*entry, name, 0) == 0)
                        return true;
        }
        return false;
}

const char *setting_parse_direct_listen(const char *value, void *field) {
        SocketAddress address = { .v6 = {} };
        Error error;

        if (!isempty(value) &&
            (socket_address_parse(value, "::", &address, &error) < 0 || address.v4.sin_port == 0))
                return "PORT or IP:PORT, such as 7444";

        *(SocketAddress *) field = address;
        return NULL;
}

const char *setting_parse_direct_address(const char *value, void *field) {
        _cleanup_free_ char *host = NULL;
        uint16_t port = 0;

        if (!isempty(value) &&
            (strlen(value) >= HOST_PORT_SIZE || parse_address(value, &host, &port) < 0 || port == 0))
                return "HOST:PORT";

        string_copy(field, HOST_PORT_SIZE, value);
        return NULL;
}

const char *setting_parse_direct_paths(const char *value, void *field) {
        bool is_used;

        if (parse_bool(value, &is_used) < 0)
                return "yes or no";

        *(bool *) field = !is_used;
        return NULL;
}

const char *setting_parse_dead_peer(const char *value, void *field) {
        static const struct {
                const char *name;
                usec_t msec;
        } presets[] = { { "fast", 4500 }, { "normal", 15000 }, { "slow", 30000 }, { "patient", 60000 } };

        for (size_t i = 0; i < ELEMENTSOF(presets); i++)
                if (strcaseeq(value, presets[i].name)) {
                        *(usec_t *) field = presets[i].msec * USEC_PER_MSEC;
                        return NULL;
                }
        return "fast (4.5 s), normal (15 s), slow (30 s) or patient (60 s)";
}
