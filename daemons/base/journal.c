#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/journal.h"
#include "base/log.h"

#define BACKLOG_SIZE_MAX (4 * MIB)
#define FINISH_TIMEOUT USEC_PER_SEC

/* Another thread logs only that it is ending the process, so it needs no share in the backlog. */
static _Thread_local struct {
        int fd;
        /* Entries, each with a NUL after it. */
        Buffer backlog;
        sd_event_source *source;
        uint64_t n_dropped;
} journal = { -1 };

/* Returns false if journald has no room now. After any other failure the entry is lost. */
static bool try_send(const char *entry) {
        static const struct sockaddr_un address = { AF_UNIX, "/run/systemd/journal/socket" };

        if (journal.fd < 0)
                journal.fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        /* Only a connected socket can be polled for room. */
        if (send(journal.fd, entry, strlen(entry), MSG_NOSIGNAL) >= 0)
                return true;
        return errno != EAGAIN &&
               (connect(journal.fd, &address, sizeof(address)) < 0 ||
                send(journal.fd, entry, strlen(entry), MSG_NOSIGNAL) >= 0 || errno != EAGAIN);
}

static void send_backlog(void) {
        while (journal.backlog.size > 0) {
                const char *entry = (const char *) buffer_bytes(&journal.backlog).data;

                if (!try_send(entry))
                        return;
                buffer_consume(&journal.backlog, strlen(entry) + 1);
        }

        journal.source = sd_event_source_disable_unref(journal.source);
        if (journal.n_dropped > 0)
                log_record(RECORD(LEFT_OUT),
                           "The journal fell behind, so %" PRIu64 " records were left out.",
                           EXCHANGE(journal.n_dropped, 0));
}

static int on_room(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        send_backlog();
        return 0;
}

void journal_send(Bytes entry) {
        _cleanup_(sd_event_unrefp) sd_event *event = NULL;

        if (journal.backlog.size + entry.size >= BACKLOG_SIZE_MAX) {
                journal.n_dropped++;
                return;
        }

        buffer_append(&journal.backlog, entry);
        buffer_append(&journal.backlog, BYTES_OF(""));
        send_backlog();
        if (journal.backlog.size > 0 && !journal.source && sd_event_default(&event) >= 0)
                (void) sd_event_add_io(event, &journal.source, journal.fd, EPOLLOUT, on_room, NULL);
}

void journal_finish(void) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + FINISH_TIMEOUT, left;

        while (journal.backlog.size > 0 && (left = usec_until(deadline, clock_now(CLOCK_MONOTONIC))) > 0 &&
               poll(&(struct pollfd) { journal.fd, POLLOUT }, 1, (int) (left / USEC_PER_MSEC)) > 0)
                send_backlog();
}
