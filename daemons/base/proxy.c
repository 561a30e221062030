#include <arpa/inet.h>
#include <http_parser.h>

#include "base/parse.h"
#include "base/proxy.h"
#include "base/text.h"

#define URL_SIZE_MAX (4 * KIB)
#define HTTP_PORT 80
#define ADDRESS_BITS 128
#define IPV4_BITS 32

static char *url_part(const char *url, const struct http_parser_url *parts,
                      enum http_parser_url_fields field) {
        return xstrndup(url + parts->field_data[field].off, parts->field_data[field].len);
}

int proxy_parse(const char *url, Proxy *ret) {
        _cleanup_free_ char *whole = xasprintf("%s%s", strstr(url, "://") ? "" : "http://", url);
        struct http_parser_url parts = {};

        if (strlen(whole) > URL_SIZE_MAX || http_parser_parse_url(whole, strlen(whole), false, &parts) != 0)
                return -EINVAL;

        _cleanup_free_ char *scheme = url_part(whole, &parts, UF_SCHEMA),
                            *path = url_part(whole, &parts, UF_PATH),
                            *host = url_part(whole, &parts, UF_HOST),
                            *user = url_part(whole, &parts, UF_USERINFO),
                            *address = format_address(host, parts.port ?: HTTP_PORT);

        /* What follows the host is most likely the rest of a password. */
        if (!strcaseeq(scheme, "http") || strlen(path) > 1 || strpbrk(whole, "?#") ||
            parse_address(address, &ret->host, &ret->port) < 0)
                return -EINVAL;

        ret->url = xasprintf("http://%s%s%s", user, isempty(user) ? "" : "@", address);
        if (!isempty(user))
                percent_decode(ret->credentials = xasprintf("%s%s", user, strchr(user, ':') ? "" : ":"));
        return 0;
}

void proxy_done(Proxy *proxy) {
        free(proxy->url);
        free(proxy->host);
        free(proxy->credentials);
}

/* An IPv4 address comes out mapped. Returns how many bits the text spells, or 0 if it is no address. */
static unsigned parse_ip(const char *text, struct in6_addr *ret) {
        *ret = (struct in6_addr) { .s6_addr = { [10] = 0xff, [11] = 0xff } };
        if (inet_pton(AF_INET, text, ret->s6_addr + 12) > 0)
                return IPV4_BITS;
        return inet_pton(AF_INET6, text, ret) > 0 ? ADDRESS_BITS : 0;
}

static bool is_in_network(const char *host, const char *network, const char *prefix_length) {
        struct in6_addr a, b;
        uint64_t n_bits = parse_ip(network, &b), n_fixed = n_bits;

        if (n_bits == 0 || parse_ip(host, &a) == 0 ||
            (prefix_length && parse_unsigned(prefix_length, 0, n_bits, &n_fixed) < 0))
                return false;

        for (size_t bit = 0; bit < ADDRESS_BITS - n_bits + n_fixed; bit++)
                if ((a.s6_addr[bit / 8] ^ b.s6_addr[bit / 8]) & (0x80 >> bit % 8))
                        return false;
        return true;
}

static bool is_in_domain(const char *host, const char *domain) {
        domain += strspn(domain, ".");
        for (const char *dot; !strcaseeq(host, domain); host = dot + 1)
                if (!(dot = strchr(host, '.')))
                        return false;
        return true;
}

static bool is_covered(char *entry, const char *host, uint16_t port) {
        const char *address = strsep(&entry, "/");
        _cleanup_free_ char *name = NULL;
        uint16_t only_port = port;
        struct in6_addr ip;

        if (streq(address, "*"))
                return true;
        if (parse_address(startswith(address, "*.") ?: address, &name, &only_port) < 0 || only_port != port)
                return false;
        return parse_ip(host, &ip) > 0 ? is_in_network(host, name, entry) : is_in_domain(host, name);
}

bool proxy_is_bypassed(const char *no_proxy, const char *host, uint16_t port) {
        _cleanup_free_ char *all = xasprintf(LOOPBACK_HOSTS ",%s", strempty(no_proxy));
        _cleanup_strv_ char **entries = strv_split(all, NO_PROXY_SEPARATORS);

        STRV_FOREACH(entry, entries)
                if (is_covered(*entry, host, port))
                        return true;
        return false;
}

const char *first_set(const char *preferred, const char *other) {
        if (!isempty(getenv(preferred)))
                return preferred;
        return isempty(getenv(other)) ? NULL : other;
}
