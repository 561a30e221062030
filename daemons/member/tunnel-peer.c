#include "base/log.h"
#include "member/tunnel-private.h"

/* The uplink's back-off times these gives up to 40 s and up to 5 min. Neither delays a session. */
#define DIAL_PATIENCE 8
#define PROBE_PATIENCE 60

static bool has_forward(const Peer *p) {
        const Tunnel *t;

        TAILQ_FOREACH(t, &p->tunnels->all, link)
                if (t->kind == TUNNEL_FORWARD && streq(t->address.machine, p->name))
                        return true;
        return false;
}

static bool has_room(const Tie *t) {
        Error ignored;

        return t->wire && link_check_room(t->wire, &ignored) >= 0;
}

/* A direct link counts only once it has proved itself. */
static Tie *find_tie(const Peer *p, bool is_direct) {
        Tie *t;

        TAILQ_FOREACH(t, &p->ties, peer_link)
                if (t->is_direct == is_direct && (t->is_open || !is_direct) && has_room(t))
                        break;
        return t;
}

static bool wants_direct(const Peer *p) {
        return p->direct_addresses && !p->tunnels->settings.shuns_direct_paths;
}

Tie *peer_best_tie(const Peer *p) {
        return (wants_direct(p) ? find_tie(p, true) : NULL) ?: find_tie(p, false);
}

/* The one through the relay stays beside a direct one, for the moment when that dies. */
bool peer_needs_tie(const Peer *p, const Tie *t) {
        return has_forward(p) && (t == peer_best_tie(p) || t == find_tie(p, false));
}

static bool is_probing(const Peer *p) {
        const Tie *t;

        TAILQ_FOREACH(t, &p->ties, peer_link)
                if (t->is_direct && !t->is_open)
                        return true;
        return false;
}

void peer_free(Peer *p) {
        TAILQ_REMOVE(&p->tunnels->peers, p, link);
        sd_event_source_disable_unref(p->timer);
        strv_free(p->direct_addresses);
        free(p->problem);
        free(p);
}

/* Opens whichever links are missing and due. */
static int tend(sd_event_source *source, usec_t now, void *userdata) {
        Peer *p = userdata;
        bool is_expected = has_forward(p);
        usec_t next = USEC_INFINITY;

        now = steady_now();
        if (p->tunnels->stop_timer || !member_identity(p->tunnels->member))
                return 0;
        if (!is_expected && TAILQ_EMPTY(&p->ties)) {
                peer_free(p);
                return 0;
        }

        if (is_expected && !find_tie(p, false)) {
                if (now >= p->next_dial)
                        tie_dial_relay(p);
                else
                        next = p->next_dial;
        }

        if (wants_direct(p) && !find_tie(p, true) && !is_probing(p) && (is_expected || p->is_in_demand)) {
                if (now >= p->next_probe) {
                        p->next_probe = now + PROBE_PATIENCE * redial_delay(p->n_direct_failures++);
                        p->is_in_demand = false;
                        STRV_FOREACH(address, p->direct_addresses)
                                tie_dial_direct(p, *address);
                } else
                        next = MIN(next, p->next_probe);
        }

        timer_arm(p->tunnels->event, &p->timer, usec_until(next, now), tend, p);
        return 0;
}

void peer_poke(Peer *p) {
        timer_arm(p->tunnels->event, &p->timer, 0, tend, p);
}

static Peer *ensure_peer(Tunnels *tunnels, const char *name) {
        Peer *p;

        TAILQ_FOREACH(p, &tunnels->peers, link)
                if (streq(p->name, name))
                        return p;

        p = new0(Peer, 1);
        p->tunnels = tunnels;
        STRING_COPY(p->name, name);
        TAILQ_INIT(&p->ties);
        TAILQ_INSERT_TAIL(&tunnels->peers, p, link);
        return p;
}

void peer_expect(Tunnels *tunnels, const char *name) {
        peer_poke(ensure_peer(tunnels, name));
}

int peer_choose_link(Tunnels *tunnels, const char *name, Link **ret, Error *error) {
        if (tunnels->stop_timer)
                return error_set(error, ERROR_DAEMON_UNREACHABLE, "%s", tunnels_stopping.message);

        Peer *p = ensure_peer(tunnels, name);
        Tie *t = peer_best_tie(p) ?: tie_dial_relay(p);

        if (!t->is_direct && !EXCHANGE(p->is_in_demand, true))
                peer_poke(p);
        t->was_used = true;
        *ret = t->wire;
        return 0;
}

void peer_tie_opened(Peer *p, Tie *t) {
        log_record(RECORD(NONE, .machine = p->name), "Tunnels reach %s %s.", p->name,
                   t->is_direct ? "directly" : "through the relay");
        t->opened = steady_now();
        p->problem = mfree(p->problem);

        TAILQ_FOREACH_SAFE(other, &p->ties, peer_link)
                if (t->is_direct && other->is_direct && !other->is_open)
                        tie_close(other,
                                  &(Error) { ERROR_GOING_AWAY, "Another address has answered first." });
}

void peer_tie_closed(Peer *p, const Tie *t, const Error *why) {
        /* Only a link that lasts resets the back-off. */
        if (t->is_open && steady_now() > t->opened + HEARTBEAT_INTERVAL)
                *(t->is_direct ? &p->n_direct_failures : &p->n_failures) = 0;
        if (t->is_open)
                log_record(RECORD(NONE, .machine = p->name), "A link to %s has ended: %s", p->name,
                           why->message);

        if (!t->is_direct) {
                p->next_dial = steady_now() + DIAL_PATIENCE * redial_delay(p->n_failures++);
                string_replace(&p->problem, why->message);
        }
        peer_poke(p);
}

void peer_learn_addresses(Peer *p, char *const *addresses, size_t n) {
        char **fresh = NULL;

        for (size_t i = 0; i < MIN(n, (size_t) DIRECT_ADDRESSES_MAX); i++)
                if (strlen(addresses[i]) < HOST_PORT_SIZE)
                        strv_add(&fresh, addresses[i]);

        /* A new address need not wait out the failures of the old. */
        if (fresh && !strv_contains(p->direct_addresses, fresh[0]))
                p->next_probe = MIN(p->next_probe, steady_now() + USEC_PER_SEC);
        strv_free(EXCHANGE(p->direct_addresses, fresh));
        peer_poke(p);
}

void peer_explain(const ServiceAddress *a, const Error *cause, Error *ret) {
        if (cause->code == ERROR_NOT_FOUND)
                (void) error_set(ret, cause->code,
                                 "%s exposes no service %s to this machine. See `nfltrctl tunnels` there.",
                                 a->machine, a->service);
        else if (cause->code == ERROR_AGENT_OFFLINE)
                (void) error_set(ret, cause->code,
                                 "%s is not connected to the relay, or is not in this fleet.", a->machine);
        else if (cause->code == ERROR_UNIMPLEMENTED)
                (void) error_set(ret, ERROR_VERSION_REFUSED,
                                 "The relay is too old for tunnels. Upgrade nfltr there.");
        else
                (void) error_set(ret, cause->code, "%s/%s: %s", a->machine, a->service, cause->message);
}
