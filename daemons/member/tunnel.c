#include "base/log.h"
#include "base/socket.h"
#include "member/tunnel-private.h"

/* One session, and the socket that it is spliced to. */
typedef struct Flow {
        Tunnel *tunnel;
        TAILQ_ENTRY(Flow) link;
        Splice *splice;
        /* Of an exposure: who has opened it. */
        Principal visitor;
} Flow;

static const Error withdrawn = { ERROR_TUNNEL_CLOSED, "The tunnel was closed." };

static void report(Tunnel *t, const Error *error) {
        /* Programs reset their connections all the time. */
        if (error->code == ERROR_CONNECTION_RESET)
                return;

        tether_note(t->client, error, false);
        if (t->is_stored && !streq(strempty(t->problem), error->message))
                log_record(RECORD(REFUSED, .reason = error_name(error->code)),
                           "A session of the tunnel %s has failed: %s", t->address.service, error->message);
        string_replace(&t->problem, error->message);
}

static int check_room(const Tunnels *tunnels, Error *error) {
        if (tunnels->n_flows >= tunnels->n_flows_max)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "%s may have %zu tunnel sessions. Close some.",
                                 member_identity(tunnels->member)->self.name, tunnels->n_flows_max);
        return 0;
}

static Flow *flow_new(Tunnel *t) {
        Flow *f = new0(Flow, 1);

        f->tunnel = t;
        TAILQ_INSERT_TAIL(&t->flows, f, link);
        t->n_flows++;
        t->tunnels->n_flows++;
        t->tunnels->n_flows_begun++;
        return f;
}

static void flow_free(Flow *f, const Error *cut) {
        Tunnel *t = f->tunnel;

        splice_abort(f->splice, cut);
        TAILQ_REMOVE(&t->flows, f, link);
        t->n_flows--;
        t->tunnels->n_flows--;
        t->tunnels->n_flows_cut += cut != NULL;
        tunnels_exit_if_stopped(t->tunnels);
        free(f);
}

static void on_flow_end(const Error *error, void *userdata) {
        Flow *f = userdata;
        Tunnel *t = f->tunnel;
        Error explained;

        if (error && t->kind != TUNNEL_EXPOSURE) {
                peer_explain(&t->address, error, &explained);
                error = &explained;
        }

        f->splice = NULL;
        flow_free(f, error);
        if (t->kind == TUNNEL_DIAL)
                tunnel_end(t, error);
        else if (!error)
                t->problem = mfree(t->problem);
        else if (t->kind == TUNNEL_FORWARD || error->code != ERROR_TUNNEL_CLOSED)
                report(t, error);
}

int tunnel_carry(Tunnel *t, int fd, Error *error) {
        Link *link;

        if (check_room(t->tunnels, error) < 0 ||
            peer_choose_link(t->tunnels, t->address.machine, &link, error) < 0) {
                socket_set_reset_on_close(fd, true);
                safe_close(fd);
                return -ECONNREFUSED;
        }

        Flow *f = flow_new(t);
        f->splice = splice_open(t->tunnels->event, fd, link, t->address.service, on_flow_end, f);
        return 0;
}

static void on_connection(int fd, void *userdata) {
        Error error;

        if (tunnel_carry(userdata, fd, &error) < 0)
                report(userdata, &error);
}

Tunnel *tunnel_new(Tunnels *tunnels, TunnelKind kind, const ServiceAddress *address) {
        Tunnel *t = new0(Tunnel, 1);

        *t = (Tunnel) { .tunnels = tunnels,
                        .kind = kind,
                        .address = *address,
                        .port = { tunnels->event, on_connection, t },
                        .far_end = -1 };
        TAILQ_INIT(&t->flows);
        TAILQ_INSERT_TAIL(&tunnels->all, t, link);
        tunnels->n_tunnels++;
        if (kind == TUNNEL_FORWARD)
                peer_expect(tunnels, address->machine);
        return t;
}

Tunnel *tunnel_free(Tunnel *t) {
        /* First, so that a dial does not take the end of its stream for a half-close. */
        tether_free(t->client);
        TAILQ_FOREACH_SAFE(f, &t->flows, link)
                flow_free(f, t->tunnels->stop_timer ? &tunnels_stopping : &withdrawn);

        TAILQ_REMOVE(&t->tunnels->all, t, link);
        t->tunnels->n_tunnels--;
        port_close(&t->port);
        safe_close(t->far_end);
        strv_free(t->allow);
        free(t->listen);
        free(t->problem);
        return mfree(t);
}

void tunnel_end(Tunnel *t, const Error *why) {
        tether_note(t->client, why, true);
        tunnel_free(t);
}

static void on_client_gone(void *userdata) {
        Tunnel *t = userdata;

        if (t->kind == TUNNEL_EXPOSURE)
                log_record(RECORD(TUNNEL_REMOVED), "%s is no longer exposed, since its command has ended.",
                           t->address.service);
        tunnel_free(t);
}

int tunnel_attach_client(Tunnel *t, Error *error) {
        return tether_new(t->tunnels->event, on_client_gone, t, &t->client, error);
}

static bool allows(const Tunnel *exposure, const Principal *peer) {
        return allow_permits(exposure->allow, peer->name, role_name(peer->role));
}

void exposure_review(Tunnel *exposure, bool cuts_all) {
        TAILQ_FOREACH_SAFE(f, &exposure->flows, link)
                if (cuts_all || !allows(exposure, &f->visitor))
                        flow_free(f, &withdrawn);
}

Tunnel *exposure_find(const Tunnels *tunnels, const char *service) {
        Tunnel *t;

        TAILQ_FOREACH(t, &tunnels->all, link)
                if (t->kind == TUNNEL_EXPOSURE && streq(t->address.service, service))
                        break;
        return t;
}

bool exposures_allow_any(const Tunnels *tunnels, const Principal *peer) {
        const Tunnel *t;

        TAILQ_FOREACH(t, &tunnels->all, link)
                if (allows(t, peer))
                        return true;
        return false;
}

/* The peer cannot tell a refusal from a missing service. */
static void deny(Tunnels *tunnels, const Tunnel *exposure, const Principal *peer, Call *session) {
        Error error;

        tunnels->n_denials++;
        session_abort(session, &(Error) { ERROR_NOT_FOUND, "There is no such service." });

        if (exposure) {
                (void) error_set(&error, ERROR_PERMISSION_DENIED, "Denied %s to %s, which is not allowed.",
                                 exposure->address.service, peer->name);
                tether_note(exposure->client, &error, false);
        } else
                (void) error_set(&error, ERROR_NOT_FOUND, "%s has asked for a service that is not exposed.",
                                 peer->name);
        log_record(RECORD(DENIED, .asked_by = peer->name, .reason = error_name(error.code)), "%s",
                   error.message);
}

void exposures_serve(Tunnels *tunnels, const Principal *peer, Call *session, const char *service) {
        const char *checked = startswith(service, CHECK_PREFIX);
        Tunnel *t = exposure_find(tunnels, checked ?: service);
        Error error;

        if (!t || !allows(t, peer))
                deny(tunnels, t, peer, session);
        else if (checked)
                session_abort(session, &(Error) { ERROR_ALREADY_EXISTS, "The service is exposed." });
        else if (check_room(tunnels, &error) < 0) {
                session_abort(session, &error);
                report(t, &error);
        } else {
                Flow *f = flow_new(t);

                f->visitor = *peer;
                f->splice = splice_connect(tunnels->event, session, &t->target, on_flow_end, f);
        }
}
