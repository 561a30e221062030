/* A launcher that serves requests in order. It stands in for node/launcher-client.c. */

#include "process.h"

typedef struct Request {
        LauncherRequest body;
        /* Unless the daemon that asked has died since. */
        bool awaits_reply, is_done;
        STAILQ_ENTRY(Request) link;
} Request;

struct LauncherClient {
        Host *host;
        STAILQ_HEAD(, Request) requests;
        usec_t frozen_until;
        sd_event_source *timer;
};

static LauncherClient launchers[NODES_PER_WORLD];

static LauncherClient *launcher_of(Host *node) {
        LauncherClient *l = &launchers[node->number];

        if (!EXCHANGE(l->host, node))
                STAILQ_INIT(&l->requests);
        return l;
}

static void carry_out(LauncherClient *l, const LauncherRequest *request) {
        /* Every request that names an agent ends the worker that it has. */
        FOREACH_PROCESS(p, l->host)
                if (p->is_alive && streq(p->job->agent_id, request->agent_id))
                        process_release(p);
        if (request->operation == LAUNCHER__OPERATION__OPERATION_LAUNCH)
                agent_start(process_of(request->fds[0]));
}

static void drop_request(LauncherClient *l) {
        Request *r = STAILQ_FIRST(&l->requests);

        STAILQ_REMOVE_HEAD(&l->requests, link);
        free(r);
}

static void deliver_replies(void *userdata) {
        LauncherClient *l = userdata;

        for (Request *r; (r = STAILQ_FIRST(&l->requests)) && r->is_done; drop_request(l))
                if (r->awaits_reply && r->body.on_reply)
                        r->body.on_reply(&r->body, &(Launcher__Reply) LAUNCHER__REPLY__INIT);
}

static int on_turn(sd_event_source *source, usec_t now, void *userdata) {
        LauncherClient *l = userdata;
        usec_t thaw = MAX(l->frozen_until, l->host->asleep_until);
        Request *r;

        if (thaw > world.now) {
                timer_arm(NULL, &l->timer, usec_until(thaw, world.now), NULL, NULL);
                return 0;
        }

        STAILQ_FOREACH(r, &l->requests, link)
        if (!EXCHANGE(r->is_done, true))
                carry_out(l, &r->body);
        later(l->host, roll(3 * USEC_PER_MSEC), deliver_replies, l);
        return 0;
}

void launcher_submit(LauncherClient *l, const LauncherRequest *request) {
        crash_point(l->host);
        if (request->operation == LAUNCHER__OPERATION__OPERATION_INSPECT)
                return sight_start(l->host, request, l->frozen_until);
        if (!host_is_live(l->host)) {
                if (request->operation == LAUNCHER__OPERATION__OPERATION_LAUNCH)
                        process_release(process_of(request->fds[0]));
                return;
        }

        Request *r = new0(Request, 1);

        *r = (Request) { *request, .awaits_reply = true };
        STAILQ_INSERT_TAIL(&l->requests, r, link);
        timer_arm(NULL, &l->timer, roll(5 * USEC_PER_MSEC), on_turn, l);
}

LauncherClient *launcher_client_new(sd_event *event, const char *socket_path) {
        return launcher_of((Host *) event);
}

LauncherClient *launcher_client_free(LauncherClient *l) {
        Request *r;

        if (l)
                STAILQ_FOREACH(r, &l->requests, link)
        r->awaits_reply = false;
        return NULL;
}

void launcher_freeze(Host *node, usec_t until) {
        launcher_of(node)->frozen_until = MAX(launcher_of(node)->frozen_until, until);
}

bool launcher_is_frozen(Host *node) {
        return launcher_of(node)->frozen_until > world.now;
}

void launcher_on_death(Host *node, Death how) {
        LauncherClient *l = launcher_of(node);
        Request *r;

        if (how != DEATH_POWER_LOSS)
                return;

        l->frozen_until = 0;
        STAILQ_FOREACH(r, &l->requests, link)
        r->is_done = true;
}

void launcher_reset(void) {
        sights_reset();
        for (LauncherClient *l = launchers; l < launchers + NODES_PER_WORLD; l++) {
                while (!STAILQ_EMPTY(&l->requests))
                        drop_request(l);
                sd_event_source_disable_unref(l->timer);
                *l = (LauncherClient) {};
        }
}
