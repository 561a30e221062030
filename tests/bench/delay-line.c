/* delay-line MICROSECONDS, with a TUN device as standard input.
 *
 * A mirror at the end of a long way: each IPv4 packet comes back that much later, with its two addresses
 * swapped, which changes no checksum. So whoever dials the device's peer reaches this machine. */

#include <netinet/ip.h>
#include <poll.h>

#include "base/parse.h"
#include "load.h"

/* Far more than any window that crosses it. When it is full, the device's own queue drops packets. */
#define PACKETS_MAX 16384

typedef struct Packet {
        usec_t due;
        Buffer data;
} Packet;

static Packet queue[PACKETS_MAX];
static size_t n_taken, n_returned;

static void take(usec_t delay) {
        static union {
                struct iphdr header;
                uint8_t bytes[IP_MAXPACKET];
        } in;

        ssize_t size = read(STDIN_FILENO, &in, sizeof(in));
        if (size < 0)
                die("Cannot read from the device.");
        if ((size_t) size < sizeof(in.header) || in.header.version != IPVERSION)
                return;

        uint32_t source = in.header.saddr;
        in.header.saddr = in.header.daddr;
        in.header.daddr = source;

        Packet *packet = &queue[n_taken++ % PACKETS_MAX];
        packet->due = clock_now(CLOCK_MONOTONIC) + delay;
        buffer_append(&packet->data, BYTES(in.bytes, size));
}

int main(int argc, char **argv) {
        uint64_t delay;

        if (argc != 2 || parse_unsigned(argv[1], 1, USEC_PER_SEC - 1, &delay) < 0)
                die("Usage: delay-line MICROSECONDS <TUN");

        for (;;) {
                Packet *next = n_returned < n_taken ? &queue[n_returned % PACKETS_MAX] : NULL;
                usec_t now = clock_now(CLOCK_MONOTONIC);

                if (next && next->due <= now) {
                        if (write(STDIN_FILENO, next->data.memory, next->data.size) < 0)
                                die("Cannot write to the device.");
                        buffer_done(&next->data);
                        n_returned++;
                        continue;
                }

                struct pollfd device = { .fd = STDIN_FILENO, .events = POLLIN };
                struct timespec wait = { .tv_nsec = next ? (long) (next->due - now) * 1000 : 0 };
                if (ppoll(&device, n_taken - n_returned < PACKETS_MAX, next ? &wait : NULL, NULL) > 0)
                        take(delay);
        }
}
