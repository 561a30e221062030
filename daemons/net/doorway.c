#include <malloc.h>

#include "base/alloc.h"
#include "net/doorway.h"
#include "net/poller.h"

#define ACCEPTS_PER_TURN 16
#define CALM_AFTER USEC_PER_SEC

struct Doorway {
        sd_event *event;
        AcceptHandler handler;
        void *userdata;
        Listener *listener;
        IoWatch watch;
        unsigned n_accepted;
        sd_event_source *calm;
};

/* A handshake takes several times the memory of a connection, and a storm of them leaves holes. */
static int on_calm(sd_event_source *source, usec_t now, void *userdata) {
        (void) malloc_trim(0);
        return 0;
}

static void on_turn(void *userdata) {
        Doorway *d = userdata;

        if (EXCHANGE(d->n_accepted, 0) < ACCEPTS_PER_TURN)
                return;

        listener_set_enabled(d->listener, true);
        timer_arm(d->event, &d->calm, CALM_AFTER, on_calm, NULL);
}

static void on_accept(int fd, void *userdata) {
        Doorway *d = userdata;

        d->handler(fd, d->userdata);
        watch_wake(&d->watch);
        if (++d->n_accepted >= ACCEPTS_PER_TURN)
                listener_set_enabled(d->listener, false);
}

int doorway_open(Daemon *daemon, AcceptHandler handler, void *userdata, Doorway **ret, Error *error) {
        Doorway *d = new0(Doorway, 1);

        *d = (Doorway){ daemon->event, handler, userdata };
        watch_init(&d->watch, daemon->event, on_turn, d);

        int r = daemon_listen(daemon, false, on_accept, d, &d->listener, error);
        *ret = r < 0 ? doorway_free(d) : d;
        return r;
}

Doorway *doorway_free(Doorway *d) {
        if (!d)
                return NULL;

        listener_free(d->listener);
        sd_event_source_disable_unref(d->calm);
        watch_done(&d->watch);
        return mfree(d);
}
