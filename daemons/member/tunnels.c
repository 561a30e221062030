#include <sys/resource.h>

#include "member/tunnel-private.h"

#define SESSIONS_MAX 32768
/* Twice what the windows of one link may grow by, since a buffer may be half empty. */
#define BUFFERS_SIZE_MAX (512 * MIB)
#define STOP_GRACE (2 * USEC_PER_SEC)
/* For the resets that follow the grace. */
#define STOP_MARGIN (500 * USEC_PER_MSEC)

const Error tunnels_stopping = { ERROR_GOING_AWAY, "The daemon is stopping." };

Tunnels *tunnels_new(Member *member) {
        Tunnels *t = new0(Tunnels, 1);
        struct rlimit files = { RLIM_INFINITY };

        /* Half of the descriptors stay for the daemon's other work. */
        (void) getrlimit(RLIMIT_NOFILE, &files);
        *t = (Tunnels) { .member = member,
                         .event = member->daemon->event,
                         .direct_port = { member->daemon->event, tie_accept_direct, t },
                         .tally = tally_new_alone(BUFFERS_SIZE_MAX),
                         .n_flows_max = MIN(files.rlim_cur / 2, (rlim_t) SESSIONS_MAX) };
        TAILQ_INIT(&t->all);
        TAILQ_INIT(&t->peers);
        TAILQ_INIT(&t->ties);
        return t;
}

Tunnels *tunnels_free(Tunnels *t) {
        if (!t)
                return NULL;

        checks_cancel(t);
        TAILQ_FOREACH_SAFE(tie, &t->ties, link)
                tie_close(tie, &tunnels_stopping);
        TAILQ_FOREACH_SAFE(tunnel, &t->all, link)
                tunnel_free(tunnel);
        TAILQ_FOREACH_SAFE(peer, &t->peers, link)
                peer_free(peer);
        port_close(&t->direct_port);
        sd_event_source_disable_unref(t->stop_timer);
        tally_unref(t->tally);
        return mfree(t);
}

static int on_stop_timer(sd_event_source *source, usec_t now, void *userdata) {
        return sd_event_exit(((Tunnels *) userdata)->event, 0);
}

void tunnels_exit_if_stopped(Tunnels *t) {
        if (t->stop_timer && t->n_flows == 0 && TAILQ_EMPTY(&t->ties))
                timer_arm(t->event, &t->stop_timer, 0, on_stop_timer, t);
}

void tunnels_stop(Tunnels *t) {
        timer_arm(t->event, &t->stop_timer, t->n_flows > 0 ? STOP_GRACE + STOP_MARGIN : 0, on_stop_timer, t);

        /* Whoever connects to a foreground forward now waits in its queue for the next daemon. */
        port_close(&t->direct_port);
        TAILQ_FOREACH_SAFE(tunnel, &t->all, link)
                port_close(&tunnel->port);
        TAILQ_FOREACH_SAFE(tie, &t->ties, link)
                tie_go_away(tie, STOP_GRACE);
}

void tunnels_notify_peers(Tunnels *t) {
        Tie *tie;

        TAILQ_FOREACH(tie, &t->ties, link)
                tie_notify(tie);
}

void tunnels_configure(Tunnels *t, const TunnelSettings *settings) {
        static const Error forbidden = { ERROR_TUNNEL_CLOSED, "The direct path has been turned off." };
        bool listens = settings->direct_listen.any.sa_family != AF_UNSPEC;
        TunnelSettings old = EXCHANGE(t->settings, *settings);
        Peer *peer;

        if (memcmp(&old.direct_listen.v6, &settings->direct_listen.v6, sizeof(struct sockaddr_in6)) != 0) {
                port_close(&t->direct_port);
                t->direct_port.address = settings->direct_listen;
                if (listens)
                        port_insist(&t->direct_port);
        }

        TAILQ_FOREACH_SAFE(tie, &t->ties, link)
                if (tie->is_direct && (tie->peer ? settings->shuns_direct_paths : !listens))
                        tie_close(tie, &forbidden);
        TAILQ_FOREACH(peer, &t->peers, link)
                peer_poke(peer);
        tunnels_notify_peers(t);
}

void tunnels_drop_identity(Tunnels *t) {
        TAILQ_FOREACH_SAFE(tie, &t->ties, link)
                tie_close(tie, &(Error) { ERROR_STREAM_ERROR, "This machine has joined again." });
}

void tunnels_take_identity(Tunnels *t) {
        const Key *fleet_key = &member_identity(t->member)->fleet_key;

        if (key_equal(&t->fleet_key, fleet_key))
                return;

        t->fleet_key = *fleet_key;
        TAILQ_FOREACH_SAFE(tunnel, &t->all, link)
                tunnel_end(tunnel,
                           &(Error) { ERROR_TUNNEL_CLOSED, "This machine has joined another fleet." });
        tunnels_load(t);
}
