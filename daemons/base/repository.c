#include <ctype.h>
#include <fnmatch.h>

#include "base/parse.h"
#include "base/repository.h"
#include "base/text.h"

#define URL_SIZE_MAX 1000
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const struct {
        const char *prefix, *port;
} schemes[] = { { "https://", ":443" },
                { "http://", ":80" },
                { "ssh://", ":22" },
                { "git://", ":9418" },
                { "file://", "" } };

static bool consists_of(const char *s, const char *alphabet, bool is_pattern) {
        for (; *s; s++)
                if (!strchr(alphabet, *s) && !(is_pattern && *s == '*'))
                        return false;
        return true;
}

/* No escapes, no "..", nothing that could be an option: what is left means the same to everyone. */
static bool append_path(Buffer *name, const char *path, bool is_pattern) {
        _cleanup_strv_ char **parts = strv_split(path, "/");

        STRV_FOREACH(part, parts) {
                size_t n = strlen(*part);

                if (!part[1] && n > 4 && streq(*part + n - 4, ".git"))
                        (*part)[n - 4] = '\0';
                if (!consists_of(*part, WORD "~+", is_pattern) || **part == '-' ||
                    (*part)[strspn(*part, ".")] == '\0')
                        return false;
                buffer_printf(name, "/%s", *part);
        }
        return parts != NULL;
}

static bool append_host(Buffer *name, char *authority, const char *default_port, bool is_pattern) {
        char *host = strchr(authority, '@');

        /* A user, but no password: that would end up in the hub's store and in listings. */
        if (host)
                *host++ = '\0';
        if (host && (!isalnum((unsigned char) *authority) || !consists_of(authority, WORD, false)))
                return false;
        host = host ?: authority;

        char *port = strchrnul(host, ':');
        _cleanup_free_ char *bare = xstrndup(host, port - host);
        uint64_t number;

        if (isempty(bare) || strchr(".-", *bare) || !consists_of(bare, WORD, is_pattern) ||
            (*port && (!consists_of(port + 1, "0123456789", false) ||
                       parse_unsigned(port + 1, 1, UINT16_MAX, &number) < 0)))
                return false;

        for (char *p = bare; *p; p++)
                *p = (char) tolower(*p);
        buffer_printf(name, "%s%s", bare, streq(port, default_port) ? "" : port);
        return true;
}

static char *canonicalize(const char *typed, bool is_pattern) {
        _cleanup_free_ char *url = text_trimmed(typed);
        _cleanup_buffer_ Buffer name = {};
        const char *rest = url, *default_port = NULL;

        for (size_t i = 0; i < ELEMENTSOF(schemes); i++)
                if (startswith_no_case(url, schemes[i].prefix)) {
                        rest = url + strlen(schemes[i].prefix);
                        default_port = schemes[i].port;
                }

        /* Without a scheme, git reads "host:path" as SSH. In a pattern, "host:8443/path" is a port. */
        size_t n = strcspn(rest, "/"), n_scp = strcspn(rest, ":/");
        bool has_port =
                is_pattern && n_scp + 1 < n && strspn(rest + n_scp + 1, "0123456789") == n - n_scp - 1;
        bool is_scp = !default_port && n_scp < n && !has_port;
        bool is_file = default_port ? isempty(default_port) : is_pattern && n == 0;
        _cleanup_free_ char *authority = xstrndup(rest, is_scp ? n_scp : n);
        const char *path = rest + strlen(authority) + is_scp;

        if (strlen(url) > URL_SIZE_MAX || (is_scp && startswith(path, "//")) ||
            (is_file ? n > 0 : !append_host(&name, authority, strempty(default_port), is_pattern)) ||
            !append_path(&name, path, is_pattern))
                return NULL;
        return buffer_take_string(&name);
}

char *repository_name(const char *url) {
        return canonicalize(url, false);
}

char *repository_pattern(const char *typed) {
        _cleanup_free_ char *trimmed = text_trimmed(typed);

        /* Any remote on the network. This machine's own files have to be named. */
        return streq(trimmed, "*") || streq(trimmed, "**") ? xstrdup("*/**") : canonicalize(trimmed, true);
}

bool repository_matches(char *const *patterns, const char *name) {
        STRV_FOREACH(pattern, patterns) {
                /* Hosting sites ignore letter case; a file system does not. */
                int flags = name[0] == '/' ? 0 : FNM_CASEFOLD;
                const char *deep = strstr(*pattern, "**");
                _cleanup_free_ char *head =
                        deep ? xasprintf("%.*s*", (int) (deep - *pattern), *pattern) : xstrdup(*pattern);

                if ((name[0] == '/') == ((*pattern)[0] == '/') && fnmatch(*pattern, name, flags) == 0 &&
                    fnmatch(head, name, flags | FNM_PATHNAME | (deep ? FNM_LEADING_DIR : 0)) == 0)
                        return true;
        }
        return false;
}

char *repository_url(const char *typed) {
        _cleanup_free_ char *url = text_trimmed(typed);
        char *scheme_end = strstr(url, "://");

        /* To git, "HTTPS" would name a helper program. */
        for (char *p = url; scheme_end && p < scheme_end; p++)
                *p = (char) tolower(*p);
        return strchr(url, ':') ? TAKE_PTR(url) : xasprintf("https://%s", url);
}

bool commit_is_valid(const char *id) {
        size_t n = strspn(id, "0123456789abcdef");

        return (n == 40 || n == 64) && id[n] == '\0';
}

bool ref_is_valid(const char *ref) {
        for (const char *p = ref; *p; p++)
                if ((unsigned char) *p <= ' ' || strchr("~^:?*[\\\x7f", *p))
                        return false;
        return !isempty(ref) && strlen(ref) <= 255 && !strchr("-+/", *ref) && !strstr(ref, "..") &&
               !strstr(ref, "@{");
}

char *agent_branch(const char *agent_id) {
        return xasprintf("nfltr/%s", agent_id);
}
