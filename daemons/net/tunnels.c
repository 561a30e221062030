#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>

#include "base/log.h"
#include "net/tunnel-private.h"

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

static bool is_wildcard(const SocketAddress *a) {
        return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == INADDR_ANY :
                                             IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr);
}

static bool is_local(const SocketAddress *a) {
        if (a->any.sa_family == AF_INET)
                return ntohl(a->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        return IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr) || IN6_IS_ADDR_LINKLOCAL(&a->v6.sin6_addr);
}

static void add_interface(const struct ifaddrs *interface, const SocketAddress *bound, char ***addresses) {
        SocketAddress a = { .v6 = {} };

        if (!interface->ifa_addr || !(interface->ifa_flags & IFF_UP))
                return;

        int family = interface->ifa_addr->sa_family;
        if (family != AF_INET && family != bound->any.sa_family)
                return;

        memcpy(&a, interface->ifa_addr, family == AF_INET ? sizeof(a.v4) : sizeof(a.v6));
        a.v4.sin_port = bound->v4.sin_port;
        if (!is_local(&a))
                strv_take(addresses, socket_address_format(&a));
}

char **tunnels_direct_addresses(const Tunnels *t) {
        const SocketAddress *bound = &t->direct_port.address;
        struct ifaddrs *interfaces;
        char **addresses = NULL;

        if (bound->any.sa_family == AF_UNSPEC)
                return NULL;

        if (!isempty(t->settings.direct_address))
                strv_add(&addresses, t->settings.direct_address);
        else if (!is_wildcard(bound))
                strv_take(&addresses, socket_address_format(bound));
        else if (getifaddrs(&interfaces) < 0)
                (void) log_warning_errno(errno,
                                         "Cannot list this machine's addresses. Set DirectAddress=: %m");
        else {
                for (const struct ifaddrs *i = interfaces;
                     i && strv_length(addresses) < DIRECT_ADDRESSES_MAX; i = i->ifa_next)
                        add_interface(i, bound, &addresses);
                freeifaddrs(interfaces);
        }
        return addresses;
}

static const char *path_name(const Tie *tie) {
        return !tie || !tie->is_open ? NULL : tie->is_direct ? "direct" : "relay";
}

static Json *describe_peer(const char *name, const char *direction, const Tie *best, const char *problem) {
        Json *entry = json_new_object();

        json_set_string(entry, "machine", name);
        json_set_string(entry, "direction", direction);
        json_set_string(entry, "path", path_name(best));
        json_set_string(entry, "problem", path_name(best) ? NULL : problem);
        return entry;
}

/* Which of a visitor's links stands for it: its first direct one, else its first. */
static const Tie *leading_tie(const Tunnels *t, const Principal *visitor) {
        const Tie *tie, *best = NULL;

        TAILQ_FOREACH(tie, &t->ties, link)
                if (!tie->peer && tie->is_open && key_equal(&link_peer(tie->wire)->key, &visitor->key) &&
                    (!best || tie->is_direct > best->is_direct))
                        best = tie;
        return best;
}

Json *tunnels_describe(const Tunnels *t) {
        _cleanup_free_ char *direct =
                t->direct_port.listener ? socket_address_format(&t->direct_port.address) : NULL;
        Json *all = json_new_object(), *entries = json_set(all, "tunnels", json_new_array()),
             *peers = json_set(all, "peers", json_new_array());
        const Tunnel *tunnel;
        const Peer *peer;
        const Tie *tie;

        json_set_string(all, "direct_listen", direct);
        json_set_string(all, "direct_problem", t->direct_port.problem);

        TAILQ_FOREACH(tunnel, &t->all, link) {
                Json *entry = json_append(entries, tunnel_describe(tunnel));

                if (tunnel->kind == TUNNEL_EXPOSURE)
                        json_set_string(entry, "machine", member_identity(t->member)->self.name);
                json_set_bool(entry, "persistent", tunnel->is_stored);
                json_set_unsigned(entry, "sessions", tunnel->n_flows);
                json_set_string(entry, "problem", tunnel->port.problem ?: tunnel->problem);
        }
        TAILQ_FOREACH(peer, &t->peers, link)
                json_append(peers, describe_peer(peer->name, "to", peer_best_tie(peer), peer->problem));
        TAILQ_FOREACH(tie, &t->ties, link)
                if (!tie->peer && tie->is_open && tie == leading_tie(t, link_peer(tie->wire)))
                        json_append(peers, describe_peer(link_peer(tie->wire)->name, "from", tie, NULL));
        return all;
}

void tunnels_add_metrics(const Tunnels *t, Metrics *out) {
        uint64_t n_links[2] = {};
        const Tie *tie;

        TAILQ_FOREACH(tie, &t->ties, link)
                n_links[tie->is_direct] += tie->is_open;

        metrics_add(out, "tunnel_sessions", t->n_flows, "Connections that tunnels carry now.");
        metrics_add(out, "tunnel_sessions_begun_total", t->n_flows_begun, "Those that have begun.");
        metrics_add(out, "tunnel_sessions_cut_total", t->n_flows_cut, "Those that had no clean end.");
        metrics_add(out, "tunnel_buffer_bytes", t->tally->account->n_bytes,
                    "Memory that holds their bytes.");
        metrics_add(out, "tunnel_denials_total", t->n_denials,
                    "Requests for a service that is not exposed to the asker.");
        metrics_begin(out, "tunnel_links", "Open links to and from other machines.");
        metrics_sample(out, "path", "relay", n_links[false]);
        metrics_sample(out, "path", "direct", n_links[true]);
}
