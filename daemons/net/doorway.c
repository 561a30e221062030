#include "net/doorway.h"
#include "base/alloc.h"
#include "net/poller.h"

#define ACCEPTS_PER_TURN 16

struct Doorway {
        AcceptHandler handler;
        void *userdata;
        Listener *listener;
        IoWatch watch;
        unsigned n_accepted;
};

static void on_turn(void *userdata) {
        Doorway *d = userdata;

        if (EXCHANGE(d->n_accepted, 0) >= ACCEPTS_PER_TURN)
                listener_set_enabled(d->listener, true);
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

        *d = (Doorway) { handler, userdata };
        watch_init(&d->watch, daemon->event, on_turn, d);

        int r = daemon_listen(daemon, false, on_accept, d, &d->listener, error);
        *ret = r < 0 ? doorway_free(d) : d;
        return r;
}

Doorway *doorway_free(Doorway *d) {
        if (!d)
                return NULL;

        listener_free(d->listener);
        watch_done(&d->watch);
        return mfree(d);
}
