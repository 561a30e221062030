/* On SIGTERM the relay ends every route, waits until what it holds has been sent and stored, and only then
 * ends the sessions, because a client hangs up when its session ends. */

#include "base/log.h"
#include "relay/server.h"

#define POLL_INTERVAL (10 * USEC_PER_MSEC)
#define DELIVERY_TIMEOUT (3 * USEC_PER_SEC)
#define FAREWELL_TIMEOUT (2 * USEC_PER_SEC)

/* Clients come back over a time that grows with their number. */
#define RETRY_AFTER_MIN (200 * USEC_PER_MSEC)
#define RETRY_AFTER_PER_SESSION (USEC_PER_MSEC / 2)
#define RETRY_AFTER_MAX (5 * USEC_PER_SEC)

static bool is_step_over(const Manager *m) {
        const Client *c;

        if (steady_now() >= m->drain_deadline)
                return true;

        TAILQ_FOREACH(c, &m->clients, link)
                if (!connection_is_flushed(c->connection))
                        return false;
        return store_is_idle(m->store);
}

static int on_poll(sd_event_source *source, usec_t now, void *userdata) {
        Manager *m = userdata;

        if (is_step_over(m)) {
                if (m->router.n_sessions == 0)
                        return sd_event_exit(m->daemon->event, 0);

                router_dismiss(&m->router,
                               MIN(RETRY_AFTER_MIN + m->router.n_sessions * RETRY_AFTER_PER_SESSION,
                                   RETRY_AFTER_MAX));
                m->drain_deadline = steady_now() + FAREWELL_TIMEOUT;
        }

        timer_arm(m->daemon->event, &m->drain_timer, POLL_INTERVAL, on_poll, m);
        return 0;
}

void manager_drain(void *userdata) {
        Manager *m = userdata;

        log_info("Draining.");
        /* The socket stays open, so whoever dials now waits there for the next relay. */
        m->doorway = doorway_free(m->doorway);
        m->drain_deadline = steady_now() + DELIVERY_TIMEOUT;
        router_close_routes(&m->router);
        api_drain(m);
        timer_arm(m->daemon->event, &m->drain_timer, 0, on_poll, m);
}
