#include <fcntl.h>
#include <stdio.h>

#include "base/cgroup.h"
#include "launcher/spare.h"
#include "launcher/workspace.h"

/* Launches at most this far apart make a series. It is also how old a spare's view of the host can get. */
#define SERIES_GAP (50 * USEC_PER_MSEC)
/* Less than a grace period. */
#define MOVE_INTERVAL (2 * USEC_PER_MSEC)

static const Request blank = { .operation = LAUNCHER__OPERATION__OPERATION_LAUNCH, .turn = 1 };

void spare_init(Spare *spare, const Daemon *daemon) {
        *spare = (Spare) { daemon->event, xasprintf("%s/spare", daemon->state_directory), NO_CHILD,
                           .procs_fd = -1 };
}

void spare_done(Spare *spare) {
        sd_event_source_disable_unref(spare->timer);
        safe_close(spare->child.fd);
        safe_close(spare->procs_fd);
        free(spare->directory);
}

/* From here on it is never moved, which would take a turn out of its scope. */
static Child take(Spare *spare) {
        timer_arm(spare->event, &spare->timer, USEC_INFINITY, NULL, NULL);
        return EXCHANGE(spare->child, NO_CHILD);
}

void spare_dismiss(Spare *spare) {
        if (spare->child.fd >= 0)
                child_dismiss(take(spare), spare->event);
        spare->procs_fd = safe_close(spare->procs_fd);
}

static bool suits(const Request *request) {
        return request->operation == blank.operation && request->turn == blank.turn && !request->mirror[0] &&
               !request->cache[0] && !request->shared;
}

bool spare_take(Spare *spare, const Request *request, const char *directory, Child *ret) {
        /* Until it is ready, it needs the old name. */
        if (!suits(request) || !child_is_ready(&spare->child) ||
            renameat2(AT_FDCWD, spare->directory, AT_FDCWD, directory, RENAME_NOREPLACE) < 0)
                return false;

        *ret = take(spare);
        return true;
}

static int on_timer(sd_event_source *source, usec_t due, void *userdata) {
        Spare *spare = userdata;
        usec_t left = usec_until(spare->expires_at, clock_now(CLOCK_MONOTONIC));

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

void spare_replace(Spare *spare, const Sandbox *sandbox, const Request *request, bool has_scopes) {
        usec_t now = clock_now(CLOCK_MONOTONIC);
        Error ignored;

        /* Without mounts, the worker knows its directory by name. */
        if (!sandbox->isolated || !suits(request))
                return;
        if (now - EXCHANGE(spare->launched_at, now) > SERIES_GAP || spare->child.fd >= 0 ||
            workspace_create(spare->directory, &ignored) < 0 ||
            launch_fork(sandbox, &blank, spare->directory, &spare->child, &ignored) < 0)
                return;

        spare->expires_at = now + SERIES_GAP;
        if (has_scopes && spare->procs_fd < 0)
                spare->procs_fd = open_own_procs();
        timer_arm(spare->event, &spare->timer, MOVE_INTERVAL, on_timer, spare);
}
