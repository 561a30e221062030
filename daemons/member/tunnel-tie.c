#include <inttypes.h>

#include "base/log.h"
#include "base/parse.h"
#include "member/tunnel-private.h"

#define HANDSHAKE_TIMEOUT (15 * USEC_PER_SEC)
#define STRANGER_TIMEOUT (5 * USEC_PER_SEC)
/* A link is closed once it has had no session for between this and twice this. */
#define IDLE_INTERVAL (2 * USEC_PER_MINUTE)
/* Links from others: in their handshake on the direct port, from one machine, and all. */
#define STRANGERS_MAX 64
#define TIES_PER_VISITOR_MAX 16
#define VISITORS_MAX 512

static const Identity *identity_of(const Tie *t) {
        return member_identity(t->tunnels->member);
}

void tie_close(Tie *t, const Error *why) {
        Tunnels *tunnels = t->tunnels;

        TAILQ_REMOVE(&tunnels->ties, t, link);
        if (t->peer) {
                TAILQ_REMOVE(&t->peer->ties, t, peer_link);
                peer_tie_closed(t->peer, t, why);
        }

        tie_end_control(t, why);
        link_close(t->wire, why);
        connector_free(t->connector);
        connection_close(t->relay, NULL);
        sd_event_source_disable_unref(t->timer);
        free(t);
        tunnels_exit_if_stopped(tunnels);
}

static size_t tie_count_sessions(const Tie *t) {
        return t->wire ? link_count_sessions(t->wire) - (t->control != NULL) : 0;
}

void tie_go_away(Tie *t, usec_t grace) {
        if (!t->is_open)
                return tie_close(t, &tunnels_stopping);

        tie_end_control(t, &tunnels_stopping);
        link_go_away(t->wire, grace);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Tie *t = userdata;
        bool is_busy = tie_count_sessions(t) > 0;

        if (!t->is_open)
                tie_close(t, &(Error) { ERROR_STREAM_ERROR, "The other machine did not answer in time." });
        else if (EXCHANGE(t->was_used, is_busy) || is_busy || peer_needs_tie(t->peer, t))
                timer_arm(t->tunnels->event, &t->timer, IDLE_INTERVAL, on_timer, t);
        else
                tie_close(t, &(Error) { ERROR_GOING_AWAY, "The link was idle." });
        return 0;
}

static int check_trust(const Tie *t, const Principal *peer, Error *error) {
        if (t->peer && (!role_is_machine(peer->role) || !streq(peer->name, t->peer->name)))
                return error_set(error, ERROR_PEER_UNTRUSTED,
                                 "The machine that answered is not certified as this fleet's %s.",
                                 t->peer->name);
        if (!role_is_machine(peer->role))
                return error_set(error, ERROR_PEER_UNTRUSTED, "This machine is not of the same fleet.");
        if (identity_is_revoked(identity_of(t), &peer->key))
                return error_set(error, ERROR_PEER_UNTRUSTED, "The key of %s has been revoked.", peer->name);
        return 0;
}

static int admit_visitor(const Tie *t, const Principal *peer, Error *error) {
        size_t n_all = 0, n_own = 0;
        const Tie *other;

        TAILQ_FOREACH(other, &t->tunnels->ties, link)
                if (!other->peer && other->is_open) {
                        n_all++;
                        n_own += key_equal(&link_peer(other->wire)->key, &peer->key);
                }
        if (n_all >= VISITORS_MAX || n_own >= TIES_PER_VISITOR_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A machine takes %d links, and %d from any one.", VISITORS_MAX,
                                 TIES_PER_VISITOR_MAX);
        return 0;
}

static int on_open(Link *link, const Principal *peer, void *userdata, Error *error) {
        Tie *t = userdata;

        if (t->tunnels->stop_timer)
                return error_copy(error, &tunnels_stopping);
        if (check_trust(t, peer, error) < 0 || (!t->peer && admit_visitor(t, peer, error) < 0)) {
                log_record(RECORD(DENIED, .asked_by = peer->name, .reason = error_name(error->code)),
                           "Denied a link: %s", error->message);
                return -EACCES;
        }

        t->is_open = true;
        timer_arm(t->tunnels->event, &t->timer, t->peer ? IDLE_INTERVAL : USEC_INFINITY, on_timer, t);
        if (t->peer) {
                tie_notify(t);
                peer_tie_opened(t->peer, t);
        }
        return 0;
}

static void on_session(Link *link, Call *session, const char *service, void *userdata) {
        Tie *t = userdata;

        if (!tie_take_control(t, session, service))
                exposures_serve(t->tunnels, link_peer(link), session, service);
}

static void on_close(Link *link, const Error *error, void *userdata) {
        Tie *t = userdata;

        t->wire = NULL;
        tie_close(t, error);
}

static void on_relay_close(const Error *error, void *userdata) {
        ((Tie *) userdata)->relay = NULL;
}

static Tie *tie_new(Tunnels *tunnels, Peer *peer, bool is_direct) {
        Tie *t = new0(Tie, 1);

        *t = (Tie) { .tunnels = tunnels, .peer = peer, .is_direct = is_direct };
        TAILQ_INSERT_TAIL(&tunnels->ties, t, link);
        if (peer)
                TAILQ_INSERT_TAIL(&peer->ties, t, peer_link);
        timer_arm(tunnels->event, &t->timer, is_direct && !peer ? STRANGER_TIMEOUT : HANDSHAKE_TIMEOUT,
                  on_timer, t);
        return t;
}

/* On @carrier if there is one, and else on @fd. */
static void start_link(Tie *t, Call *carrier, int fd) {
        static const LinkHandler handler = { on_open, on_session, on_close };
        LinkSettings settings = { identity_of(t), !t->peer, t->tunnels->settings.dead_after,
                                  .tally = t->tunnels->tally };
        sd_event *event = t->tunnels->event;

        t->wire = carrier ? link_on_call(event, carrier, &settings, &handler, t) :
                            link_on_socket(event, fd, &settings, &handler, t);
        if (t->peer)
                tie_open_control(t);
}

/* Never on the uplink's connection, where its bytes would delay the channels. */
static Tie *tie_through_relay(Tunnels *tunnels, Peer *peer, CallHeaders *headers) {
        static const ConnectionHandler handler = { .on_close = on_relay_close };
        Tie *t = tie_new(tunnels, peer, false);

        headers->authorization = identity_of(t)->authorization;
        t->relay = connection_dial(tunnels->event, &identity_of(t)->relay, &handler, t);
        connection_charge(t->relay, tunnels->tally);

        Call *carrier = call_start(t->relay, headers, NULL, NULL);

        call_charge(carrier, tunnels->tally);
        start_link(t, carrier, -1);
        return t;
}

Tie *tie_dial_relay(Peer *peer) {
        return tie_through_relay(peer->tunnels, peer,
                                 &(CallHeaders) { .path = RELAY_METHOD("Link"), .target = peer->name });
}

void tunnels_on_link(uint64_t call, void *userdata) {
        _cleanup_free_ char *number = xasprintf("%" PRIu64, call);
        Tunnels *tunnels = userdata;
        size_t n_opening = 0;
        const Tie *t;

        TAILQ_FOREACH(t, &tunnels->ties, link)
                n_opening += !t->peer && !t->is_direct && !t->is_open;
        if (n_opening < VISITORS_MAX)
                tie_through_relay(tunnels, NULL,
                                  &(CallHeaders) { .path = RELAY_METHOD("Accept"), .call = number });
}

static void on_connected(int fd, const Error *error, void *userdata) {
        Tie *t = userdata;

        if (fd < 0)
                return tie_close(t, error);

        t->connector = connector_free(t->connector);
        start_link(t, NULL, fd);
}

void tie_dial_direct(Peer *peer, const char *address) {
        _cleanup_free_ char *host = NULL;
        uint16_t port = 0;

        if (parse_address(address, &host, &port) < 0 || port == 0)
                return;

        Tie *t = tie_new(peer->tunnels, peer, true);
        t->connector = connector_new(peer->tunnels->event, host, port, on_connected, t);
}

/* The oldest stranger makes way, so that idle connections lock nobody out. */
void tie_accept_direct(int fd, void *userdata) {
        Tunnels *tunnels = userdata;
        Tie *t, *oldest = NULL;
        size_t n_strangers = 0;

        if (!member_identity(tunnels->member))
                return (void) safe_close(fd);

        TAILQ_FOREACH(t, &tunnels->ties, link)
                if (!t->peer && t->is_direct && !t->is_open && n_strangers++ == 0)
                        oldest = t;
        if (n_strangers >= STRANGERS_MAX)
                tie_close(oldest, &(Error) { ERROR_LIMIT_EXCEEDED, "Too many are connecting." });

        start_link(tie_new(tunnels, NULL, true), NULL, fd);
}

void tunnels_spread_revocations(Tunnels *tunnels) {
        Error error;

        TAILQ_FOREACH_SAFE(t, &tunnels->ties, link)
                if (t->is_open && check_trust(t, link_peer(t->wire), &error) < 0)
                        tie_close(t, &error);
        tunnels_notify_peers(tunnels);
}
