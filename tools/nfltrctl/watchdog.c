#include <inttypes.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "nfltrctl/watchdog.h"

int watchdog_open(Watchdog *w, int directory, const char *daemon) {
        struct sockaddr_un address = { .sun_family = AF_UNIX };

        /* The directory's own path may be too long for an address, and agents can reach an abstract one. */
        *w = (Watchdog) { .path = xasprintf("/proc/%d/fd/%d/%s.notify", getpid(), directory, daemon) };
        STRING_COPY(address.sun_path, w->path);
        (void) unlink(w->path);

        if ((w->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0 ||
            bind(w->fd, (struct sockaddr *) &address, sizeof(address)) < 0 ||
            fcntl(w->fd, F_SETOWN, getpid()) < 0 || fcntl(w->fd, F_SETFL, O_ASYNC | O_NONBLOCK) < 0)
                return -errno;
        return 0;
}

void watchdog_done(Watchdog *w) {
        if (!w->path)
                return;

        (void) unlink(w->path);
        safe_close(w->fd);
        w->path = mfree(w->path);
}

void watchdog_export(const Watchdog *w) {
        _cleanup_free_ char *period = xasprintf("%" PRIu64, WATCHDOG_ROUNDS * WATCHDOG_ROUND),
                            *pid = xasprintf("%d", getpid());

        (void) setenv("NOTIFY_SOCKET", w->path, true);
        (void) setenv("WATCHDOG_USEC", period, true);
        (void) setenv("WATCHDOG_PID", pid, true);
}

/* Whatever it says, its loop has run. */
void watchdog_read(Watchdog *w) {
        while (recv(w->fd, NULL, 0, 0) >= 0)
                w->n_silent_rounds = 0;
}

bool watchdog_end_round(Watchdog *w) {
        watchdog_read(w);
        return ++w->n_silent_rounds > WATCHDOG_ROUNDS;
}
