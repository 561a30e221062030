#include <arpa/inet.h>
#include <ctype.h>

#include "base/parse.h"
#include "base/proto.h"
#include "base/text.h"
#include "relay/share-rules.h"

#define NAME_LENGTH (RANDOM_ID_SIZE - 1)
#define DOMAIN_LENGTH_MAX 200
#define IPV4_MAPPED_BITS 96

void share_name_of(const Key *secret, char ret[static RANDOM_ID_SIZE]) {
        Key hash = hkdf_sha256(secret, "nfltr share name v1");

        hex_encode(BYTES(hash.bytes, NAME_LENGTH / 2), ret);
}

bool share_host_parse(const char *authority, char ret[static HOST_SIZE]) {
        if (!authority || strspn(authority, "0123456789abcdefABCDEF") != NAME_LENGTH ||
            authority[NAME_LENGTH] != '.')
                return false;

        size_t n = MIN(strcspn(authority, ":"), HOST_SIZE - 1U);

        n -= authority[n - 1] == '.';
        for (size_t i = 0; i < n; i++)
                ret[i] = (char) tolower((uint8_t) authority[i]);
        ret[n] = '\0';
        return true;
}

int share_domain_parse(const char *text, char ret[static HOST_SIZE]) {
        const char *domain = startswith(text, "*.") ?: text;
        size_t n = 0;

        for (; isalnum((uint8_t) domain[n]) || domain[n] == '-' || (domain[n] == '.' && domain[n + 1]);
             n++) {
                if (n == DOMAIN_LENGTH_MAX)
                        return -EINVAL;
                ret[n] = (char) tolower((uint8_t) domain[n]);
        }
        ret[n] = '\0';

        /* Clients take no wildcard right under a top-level domain, and an IPv4 address has no names under
         * it. */
        const char *last = strrchr(ret, '.');
        bool is_name = last && isalpha((uint8_t) last[1]) && ret[0] != '.' && !strstr(ret, "..");

        return is_name && (domain[n] == '\0' || streq(domain + n, ".")) ? 0 : -EINVAL;
}

bool host_is_under(const char *host, const char *domain) {
        size_t n = strlen(host), n_domain = strlen(domain);

        return n > n_domain && host[n - n_domain - 1] == '.' && strcaseeq(host + n - n_domain, domain);
}

int address_range_parse(const char *text, AddressRange *ret) {
        _cleanup_free_ char *address = text_trimmed(text);
        char *slash = strchrnul(address, '/');
        bool is_v6 = strchr(address, ':'), has_bits = EXCHANGE(*slash, '\0') == '/';
        struct in6_addr first = { .s6_addr = { [10] = 0xff, 0xff } };
        uint64_t n_bits = is_v6 ? 128 : 32;

        if (inet_pton(is_v6 ? AF_INET6 : AF_INET, address, first.s6_addr + (is_v6 ? 0 : 12)) <= 0 ||
            (has_bits && parse_unsigned(slash + 1, 0, n_bits, &n_bits) < 0))
                return -EINVAL;

        *ret = (AddressRange) { first, n_bits + (is_v6 ? 0 : IPV4_MAPPED_BITS) };
        return 0;
}

static bool range_contains(const AddressRange *range, const struct in6_addr *address) {
        size_t n = range->n_bits / 8, n_more_bits = range->n_bits % 8;

        /* ::/0 is all of IPv6, and none of IPv4. */
        if (IN6_IS_ADDR_V4MAPPED(address) && range->n_bits < IPV4_MAPPED_BITS)
                return false;
        return memcmp(range->first.s6_addr, address->s6_addr, n) == 0 &&
               (n_more_bits == 0 ||
                (range->first.s6_addr[n] ^ address->s6_addr[n]) >> (8 - n_more_bits) == 0);
}

static bool is_authority(const char *text) {
        _cleanup_free_ char *host = NULL;

        return !strpbrk(text, WHITESPACE) && parse_address(text, &host, &(uint16_t) { 0 }) >= 0;
}

int restrictions_from_offer(const Share__Offer *offer, Restrictions *ret, Error *error) {
        bool has_scheme = offer->scheme != SHARE__SCHEME__SCHEME_NONE;

        *ret = (Restrictions) { .n_ranges = offer->n_allowed_addresses, .scheme = offer->scheme };
        if (!PROTO_COPY(ret->secret.bytes, offer->secret) ||
            (unsigned) offer->scheme > SHARE__SCHEME__BASIC ||
            (has_scheme && !PROTO_COPY(ret->credential_hash.bytes, offer->credential_hash)) ||
            (!isempty(offer->host) && !is_authority(offer->host)))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The share's secret, scheme, hash or host is malformed.");
        if (offer->lifetime_ms == 0 || offer->lifetime_ms > DURATION_MAX / USEC_PER_MSEC)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A share lasts from 1 ms to 365 days.");
        if (offer->passthrough && has_scheme)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "The relay cannot read what it passes through, so it cannot check a token or "
                        "password. Check it in your server, or use --allow-address.");
        if (ret->n_ranges > SHARE_RANGES_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "A share allows at most %d address ranges.",
                                 SHARE_RANGES_MAX);

        for (size_t i = 0; i < ret->n_ranges; i++)
                if (address_range_parse(offer->allowed_addresses[i], &ret->ranges[i]) < 0)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "\"%.60s\" is no address or range, such as 192.0.2.0/24 or "
                                         "2001:db8::/32.",
                                         offer->allowed_addresses[i]);
        return 0;
}

bool restrictions_allow_address(const Restrictions *r, const struct in6_addr *address) {
        for (size_t i = 0; i < r->n_ranges; i++)
                if (range_contains(&r->ranges[i], address))
                        return true;
        return r->n_ranges == 0;
}

bool restrictions_allow_authorization(const Restrictions *r, const char *authorization) {
        const char *scheme = r->scheme == SHARE__SCHEME__BASIC ? "Basic " : "Bearer ";

        if (r->scheme == SHARE__SCHEME__SCHEME_NONE)
                return true;
        if (!startswith_no_case(authorization, scheme))
                return false;

        Key hash = hmac_sha256(&r->secret, text_trim(bytes_from_string(authorization + strlen(scheme))));

        return key_equal(&hash, &r->credential_hash);
}
