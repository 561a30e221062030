/* echo-load serve, with a listening socket as standard input: echoes one connection after another.
 * echo-load open PORT MILLISECONDS: connects to loopback, has one byte echoed and closes, again and again.
 * echo-load ping PORT MILLISECONDS: has one small message after another echoed on one connection. */

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/parse.h"
#include "base/text.h"
#include "load.h"

#define MESSAGE_SIZE 64

static int without_nagle(int fd) {
        if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int) { 1 }, sizeof(int)) < 0)
                die("There is no TCP socket.");
        return fd;
}

_Noreturn static void serve(void) {
        for (;;) {
                int fd = without_nagle(accept(STDIN_FILENO, NULL, NULL));
                char message[MESSAGE_SIZE];
                ssize_t size;

                while ((size = read(fd, message, sizeof(message))) > 0)
                        if (send(fd, message, size, MSG_NOSIGNAL) != size)
                                break;
                close(fd);
        }
}

static int dial(uint16_t port) {
        struct sockaddr_in address = {
                .sin_family = AF_INET,
                .sin_port = htons(port),
                .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
        };
        int fd = without_nagle(socket(AF_INET, SOCK_STREAM, 0));

        if (connect(fd, (struct sockaddr *) &address, sizeof(address)) < 0)
                die("Cannot connect.");
        return fd;
}

static void exchange(int fd, ssize_t size) {
        char message[MESSAGE_SIZE] = {};

        if (write(fd, message, size) != size || recv(fd, message, size, MSG_WAITALL) != size)
                die("The echo did not come.");
}

int main(int argc, char **argv) {
        _cleanup_buffer_ Buffer latencies = {};
        uint64_t port, milliseconds;

        if (argc == 2 && streq(argv[1], "serve"))
                serve();
        if (argc != 4 || parse_unsigned(argv[2], 1, UINT16_MAX, &port) < 0 ||
            parse_unsigned(argv[3], 1, UINT32_MAX, &milliseconds) < 0)
                die("Usage: echo-load serve <LISTENER, or echo-load open|ping PORT MILLISECONDS");

        int kept = streq(argv[1], "ping") ? dial(port) : -1;
        usec_t started = clock_now(CLOCK_MONOTONIC);

        for (usec_t now = started; now - started < milliseconds * USEC_PER_MSEC;) {
                if (kept >= 0)
                        exchange(kept, MESSAGE_SIZE);
                else {
                        int fd = dial(port);
                        exchange(fd, 1);
                        close(fd);
                }

                usec_t latency = clock_now(CLOCK_MONOTONIC) - now;
                buffer_append(&latencies, BYTES(&latency, sizeof(latency)));
                now += latency;
        }
        report_latencies("exchanges", &latencies, started);
        return EXIT_SUCCESS;
}
