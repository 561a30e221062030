#include <arpa/inet.h>

#include "base/tunnel-text.h"
#include "net/peer-address.h"

struct in6_addr peer_address(int fd) {
        SocketAddress peer = { .v6 = {} };
        struct in6_addr mapped = { .s6_addr = { [10] = 0xff, 0xff } };

        (void) getpeername(fd, &peer.any, &(socklen_t) { sizeof(peer) });
        if (peer.any.sa_family != AF_INET)
                return peer.v6.sin6_addr;

        mapped.s6_addr32[3] = peer.v4.sin_addr.s_addr;
        return mapped;
}

void peer_address_format(const struct in6_addr *address, char ret[static INET6_ADDRSTRLEN]) {
        bool is_v4 = IN6_IS_ADDR_V4MAPPED(address);

        (void) inet_ntop(is_v4 ? AF_INET : AF_INET6, address->s6_addr + (is_v4 ? 12 : 0), ret,
                         INET6_ADDRSTRLEN);
}

void peer_origin(int fd, char ret[static INET6_ADDRSTRLEN]) {
        struct in6_addr address = peer_address(fd);

        if (!IN6_IS_ADDR_V4MAPPED(&address))
                memset(address.s6_addr + 8, 0, 8);
        peer_address_format(&address, ret);
}
