/* A worker shows that it lives by reading its FIFO, which costs its spool nothing. */

#include "node/worker-private.h"

#define PING_INTERVAL (15 * USEC_PER_SEC)
/* Pings are counted rather than timed, so that a machine that slept blames no worker. */
#define MISSED_PINGS_MAX 4

static int on_ping_due(sd_event_source *source, usec_t now, void *userdata) {
        static const Error frozen = { ERROR_NODE_LOST, "The worker was frozen for a minute during the turn, "
                                                       "which may have done some of its work." };
        Worker *w = userdata;
        Error why = frozen;

        if (w->files.fifo < 0)
                return 0;

        timer_arm(w->manager->daemon->event, &w->watchdog, PING_INTERVAL, on_ping_due, w);
        if (w->turn->stop_reason != ERROR_NONE)
                ledger_explain_loss(&w->manager->ledger, w->turn, &why);

        if (!files_has_unread(&w->files)) {
                w->n_missed_pings = 0;
                worker_send(w, &(Worker__Command) WORKER__COMMAND__INIT);
        } else if (++w->n_missed_pings == MISSED_PINGS_MAX) {
                worker_set_failure(w, &why);
                worker_kill(w->manager, w->turn);
        } else if (w->n_missed_pings > MISSED_PINGS_MAX)
                worker_abandon(w, &why);
        return 0;
}

void watchdog_start(Worker *w) {
        w->n_missed_pings = 0;
        timer_arm(w->manager->daemon->event, &w->watchdog, PING_INTERVAL, on_ping_due, w);
}
