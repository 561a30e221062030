#include <arpa/inet.h>

#include "base/parse.h"
#include "base/socket-address.h"
#include "base/text.h"

int socket_address_parse(const char *text, const char *default_host, SocketAddress *ret, Error *error) {
        _cleanup_free_ char *copy = text_trimmed(text);
        char *colon = strrchr(copy, ':');
        const char *host = colon ? copy : default_host;
        bool has_brackets = colon && copy[0] == '[' && colon[-1] == ']';
        uint64_t port;

        if (colon)
                colon[-has_brackets] = '\0';
        host = strcaseeq(host, "localhost") ? "127.0.0.1" : host + has_brackets;

        *ret = (SocketAddress) { .v6 = {} };
        if (inet_pton(AF_INET, host, &ret->v4.sin_addr) > 0)
                ret->any.sa_family = AF_INET;
        else if ((has_brackets || !colon) && inet_pton(AF_INET6, host, &ret->v6.sin6_addr) > 0)
                ret->any.sa_family = AF_INET6;

        if (ret->any.sa_family == AF_UNSPEC ||
            parse_unsigned(colon ? colon + 1 : copy, 0, UINT16_MAX, &port) < 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Cannot listen on \"%.100s\". Give PORT, or an IP address of this machine and "
                        "a port, such as 127.0.0.1:8080 or [::1]:8080.",
                        text);

        /* Both families have it in the same place. */
        ret->v4.sin_port = htons(port);
        return 0;
}

char *socket_address_format(const SocketAddress *address) {
        bool is_v4 = address->any.sa_family == AF_INET;
        char host[INET6_ADDRSTRLEN] = "";

        (void) inet_ntop(address->any.sa_family,
                         is_v4 ? (const void *) &address->v4.sin_addr : &address->v6.sin6_addr, host,
                         sizeof(host));
        return format_address(host, ntohs(address->v4.sin_port));
}

int socket_address_listen(SocketAddress *address, Error *error) {
        _cleanup_free_ char *name = socket_address_format(address);
        _cleanup_close_ int fd =
                socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        socklen_t size = sizeof(*address);

        if (fd >= 0) {
                (void) setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int) { 1 }, sizeof(int));
                (void) setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int) { 0 }, sizeof(int));
        }
        if (fd >= 0 && bind(fd, &address->any, size) >= 0 && listen(fd, SOMAXCONN) >= 0 &&
            getsockname(fd, &address->any, &size) >= 0)
                return TAKE_FD(fd);

        ErrorCode code = errno == EADDRINUSE ? ERROR_ALREADY_EXISTS :
                         errno == EACCES     ? ERROR_PERMISSION_DENIED :
                                               ERROR_INVALID_ARGUMENT;
        return negative(error_set_full(error, code, errno, "Cannot listen on %s: %m. Choose %s.", name,
                                       errno == EACCES ? "a port above 1023" : "another address or port"));
}
