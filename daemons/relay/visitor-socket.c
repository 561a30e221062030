#include <netinet/tcp.h>

#include "base/tunnel-text.h"
#include "relay/share.h"

#define IDLE_SECONDS 30
#define PROBE_INTERVAL_SECONDS 10
#define PROBES 3

struct in6_addr visitor_address(int fd) {
        SocketAddress peer = { .v6 = {} };
        struct in6_addr mapped = { .s6_addr = { [10] = 0xff, 0xff } };

        (void) getpeername(fd, &peer.any, &(socklen_t) { sizeof(peer) });
        if (peer.any.sa_family != AF_INET)
                return peer.v6.sin6_addr;

        mapped.s6_addr32[3] = peer.v4.sin_addr.s_addr;
        return mapped;
}

void visitor_keep_alive(int fd) {
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int) { IDLE_SECONDS }, sizeof(int));
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int) { PROBE_INTERVAL_SECONDS }, sizeof(int));
        (void) setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int) { PROBES }, sizeof(int));
        (void) setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int) { 1 }, sizeof(int));
}
