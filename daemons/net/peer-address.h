#pragma once

#include <netinet/in.h>

/* Where a connection comes from. An IPv4 address is mapped into IPv6. */
struct in6_addr peer_address(int fd);
void peer_address_format(const struct in6_addr *address, char ret[static INET6_ADDRSTRLEN]);
/* What limits count as one client: the IPv4 address, or the IPv6 /64, since one host may have all of it. */
void peer_origin(int fd, char ret[static INET6_ADDRSTRLEN]);
