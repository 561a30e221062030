#pragma once

#include <netinet/in.h>

#include "base/error.h"
#include "base/names.h"
#include "net/crypto.h"
#include "share.pb-c.h"

/* What a share is called, and whom it lets in. No I/O. */

#define HOST_SIZE 256
#define SHARE_RANGES_MAX 64
/* Goes before the domain of a share that is passed through. No wildcard of the relay's covers such a name,
 * so no browser sends its requests over a connection that the relay can read. */
#define PASSTHROUGH_PREFIX "tls."

void share_name_of(const Key *secret, char ret[static RANDOM_ID_SIZE]);
/* @authority may be NULL, and may have a port. If it starts as only a share's does, gives the host in lower
 * case. */
bool share_host_parse(const char *authority, char ret[static HOST_SIZE]);
/* Takes "example.org" or "*.example.org". */
int share_domain_parse(const char *text, char ret[static HOST_SIZE]);
bool host_is_under(const char *host, const char *domain);

/* An IPv4 address is mapped into IPv6. */
typedef struct AddressRange {
        struct in6_addr first;
        unsigned n_bits;
} AddressRange;

/* "192.0.2.7", "192.0.2.0/24" or "2001:db8::/32" */
int address_range_parse(const char *text, AddressRange *ret);

typedef struct Restrictions {
        AddressRange ranges[SHARE_RANGES_MAX];
        size_t n_ranges;
        Share__Scheme scheme;
        Key secret, credential_hash;
} Restrictions;

/* Checks all of @offer. */
int restrictions_from_offer(const Share__Offer *offer, Restrictions *ret, Error *error);
bool restrictions_allow_address(const Restrictions *restrictions, const struct in6_addr *address);
bool restrictions_allow_authorization(const Restrictions *restrictions, const char *authorization);
