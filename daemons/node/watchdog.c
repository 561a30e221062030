/* A worker shows that it lives by reading its FIFO, which costs its spool nothing. */

#include "base/log.h"
#include "node/worker-private.h"

#define PING_INTERVAL (15 * USEC_PER_SEC)
/* Pings are counted rather than timed, so that a machine that slept blames no worker. */
#define MISSED_PINGS_MAX 4

typedef struct Straggler {
        Manager *manager;
        TAILQ_ENTRY(Straggler) link;
        LauncherRequest kill;
        WorkerFiles files;
        sd_event_source *deadline;
} Straggler;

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

static void straggler_free(void *userdata) {
        Straggler *s = userdata;

        TAILQ_REMOVE(&s->manager->stragglers, s, link);
        files_close(&s->files);
        sd_event_source_disable_unref(s->deadline);
        free(s);
}

static int on_overdue(sd_event_source *source, usec_t now, void *userdata) {
        Straggler *s = userdata;
        const Turn *turn;

        /* The launcher ends an agent's old worker when it starts the next, and would now kill that one. */
        TAILQ_FOREACH(turn, &s->manager->ledger.turns, link)
                if (streq(turn->entry.agent_id, s->kill.agent_id) && turn->entry.state == ENTRY_LAUNCHING)
                        break;
        if (!turn) {
                log_agent(s->kill.agent_id, "Killing a worker that has outlived its turn.");
                launcher_submit(s->manager->launcher, &s->kill);
        }
        straggler_free(s);
        return 0;
}

void watchdog_see_off(Worker *w) {
        Straggler *s = new0(Straggler, 1);

        *s = (Straggler) { w->manager,
                           .kill = { LAUNCHER__OPERATION__OPERATION_KILL, .turn = w->turn->entry.number },
                           .files = WORKER_FILES(straggler_free, s) };
        STRING_COPY(s->kill.agent_id, w->turn->entry.agent_id);
        files_move_fifo(&w->files, &s->files);
        TAILQ_INSERT_TAIL(&w->manager->stragglers, s, link);
        timer_arm(w->manager->daemon->event, &s->deadline, KILL_GRACE, on_overdue, s);
}

void watchdog_stop(Manager *m) {
        TAILQ_FOREACH_SAFE(s, &m->stragglers, link)
                straggler_free(s);
}
