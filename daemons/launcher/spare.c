#include <fcntl.h>
#include <stdio.h>

#include "base/cgroup.h"
#include "launcher/spare.h"

/* Launches at most this far apart make a series. */
#define SERIES_GAP (50 * USEC_PER_MSEC)
/* Less than a grace period. */
#define MOVE_INTERVAL (2 * USEC_PER_MSEC)

void spare_init(Spare *spare, sd_event *event) {
        *spare = (Spare) { .event = event, .child.fd = -1, .procs_fd = -1 };
}

void spare_done(Spare *spare) {
        sd_event_source_disable_unref(spare->timer);
        safe_close(spare->child.fd);
        safe_close(spare->procs_fd);
}

/* From here on it is never moved, which would take a turn out of its scope. */
static Child take(Spare *spare) {
        timer_arm(spare->event, &spare->timer, USEC_INFINITY, NULL, NULL);
        return EXCHANGE(spare->child, ((Child) { .fd = -1 }));
}

void spare_dismiss(Spare *spare) {
        if (spare->child.fd >= 0)
                child_dismiss(take(spare), spare->event);
        spare->procs_fd = safe_close(spare->procs_fd);
}

int spare_order(Spare *spare, const Sandbox *sandbox, const Order *order, const int *fds, Child *ret,
                Error *error) {
        if (spare->child.fd >= 0 && child_order(&spare->child, order, fds, error) >= 0) {
                *ret = take(spare);
                return 0;
        }
        if (spare->child.fd >= 0)
                spare_dismiss(spare);

        int r = child_fork_sandbox(sandbox, ret, error);
        return r < 0 ? r : child_order(ret, order, fds, error);
}

static int on_timer(sd_event_source *source, usec_t due, void *userdata) {
        Spare *spare = userdata;
        usec_t left = usec_until(spare->launched_at + SERIES_GAP, clock_now(CLOCK_MONOTONIC));

        /* A move that comes too late waits, but so would a scope that was asked for meanwhile. */
        if (left == 0)
                spare_dismiss(spare);
        else if (spare->procs_fd >= 0 && dprintf(spare->procs_fd, "%d", spare->child.pid) > 0)
                timer_arm(spare->event, &spare->timer, MOVE_INTERVAL, on_timer, spare);
        else
                timer_arm(spare->event, &spare->timer, left, on_timer, spare);
        return 0;
}

static int open_own_procs(void) {
        _cleanup_free_ char *path = cgroup_file("cgroup.procs");

        return path ? errno_result(open(path, O_WRONLY | O_CLOEXEC)) : -ENOENT;
}

void spare_replace(Spare *spare, const Sandbox *sandbox, bool has_scopes) {
        usec_t now = clock_now(CLOCK_MONOTONIC), previous = EXCHANGE(spare->launched_at, now);
        Error ignored;

        if (spare->child.fd >= 0 || now - previous > SERIES_GAP ||
            child_fork_sandbox(sandbox, &spare->child, &ignored) < 0)
                return;

        if (has_scopes && spare->procs_fd < 0)
                spare->procs_fd = open_own_procs();
        timer_arm(spare->event, &spare->timer, MOVE_INTERVAL, on_timer, spare);
}
