/* What `nfltrctl tunnels` and the metrics show. */

#include "member/tunnel-private.h"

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
