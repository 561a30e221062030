#include <stdio.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/parse.h"
#include "member/member.h"
#include "member/move.h"
#include "member/relay-check.h"
#include "member/sharer.h"

#define LIST_SIZE_MAX (16 * MIB)

char *member_state_file(const Member *m, const char *name) {
        return xasprintf("%s/%s", m->daemon->state_directory, name);
}

int member_load_list(const Member *m, const char *name,
                     int (*parse)(void *userdata, Bytes file, Error *error), void *userdata) {
        _cleanup_free_ char *path = member_state_file(m, name), *aside = xasprintf("%s.unusable", path);
        _cleanup_buffer_ Buffer file = {};
        Error error;

        int r = read_file(path, LIST_SIZE_MAX, &file);
        if (r == -ENOENT)
                return 0;

        r = r < 0 ? error_set_errno(&error, r, "%m.") : parse(userdata, buffer_bytes(&file), &error);
        if (r < 0) {
                log_error("Moving %s to %s. %s Make the %s again.", path, aside, error.message, name);
                (void) rename(path, aside);
        }
        return r;
}

int member_save_list(const Member *m, const char *name, Bytes file, Error *error) {
        _cleanup_free_ char *path = member_state_file(m, name);

        int r = write_file(path, file, 0600);
        if (r < 0)
                return negative(error_set_full(error, r == -ENOSPC ? ERROR_STORAGE_FULL : ERROR_INTERNAL, r,
                                               "Cannot write %s: %m.", path));
        return 0;
}

static int save(const Member *m, const Identity *identity, Error *error) {
        _cleanup_free_ char *path = member_state_file(m, "identity");

        return identity_save(identity, path, error);
}

static void on_revocations(void *userdata) {
        Member *m = userdata;
        Error error;

        /* They hold for now, and the next handshake after a restart brings them again. */
        if (save(m, member_identity(m), &error) < 0)
                log_warning("%s", error.message);
        tunnels_spread_revocations(m->tunnels);
        m->handler->on_revocations(m->userdata);
}

int member_revoke(Member *m, const Key *key, Error *error) {
        identity_revoke(member_identity(m), key);
        channel_group_spread_revocations(&m->channels);
        tunnels_spread_revocations(m->tunnels);
        m->handler->on_revocations(m->userdata);
        return save(m, member_identity(m), error);
}

static void on_move(const Trust__Move *move, void *userdata) {
        Member *m = userdata;
        Token token;

        if (move_verify(move, &member_identity(m)->fleet_key, &token) >= 0 && joiner_follow(m, &token))
                channel_group_send(&m->channels, MESSAGE(MOVE, move, (Trust__Move *) move));
}

static void adopt(Member *m, Identity *identity) {
        /* This fails the channels too, so none of them uses the old identity again. */
        m->uplink = uplink_free(m->uplink);
        if (m->tunnels)
                tunnels_drop_identity(m->tunnels);
        identity_free(EXCHANGE(m->channels.identity, identity));
        if (!identity)
                return;

        m->uplink = uplink_new(m->daemon->event, identity, &m->handler->uplink, m->userdata);
        uplink_take_links(m->uplink, tunnels_on_link, m->tunnels);
        tunnels_take_identity(m->tunnels);
}

int member_become(Member *m, Identity *identity, const char *uid, Error *error) {
        const Identity *old = member_identity(m);
        bool is_move = old && key_equal(&old->self.key, &identity->self.key);

        /* Some may have come while the move was under way. */
        if (is_move)
                (void) identity_add_revocations(identity, &old->revocations);

        if ((is_move && m->handler->on_leaving_relay &&
             m->handler->on_leaving_relay(m->userdata, error) < 0) ||
            save(m, identity, error) < 0) {
                identity_free(identity);
                return -EIO;
        }

        if (is_move && identity->self.role == ROLE_OWNER)
                move_announce(&m->channels, identity);
        log_record(RECORD(JOINED, .machine = identity->self.name, .uid = uid), "%s as the %s %s.",
                   is_move ? "Moved to another relay" : "Joined", role_name(identity->self.role),
                   identity->self.name);
        adopt(m, identity);
        m->handler->uplink.on_change(false, m->userdata);
        m->handler->on_revocations(m->userdata);
        return 0;
}

int member_init(Member *m, Daemon *daemon, const MemberHandler *handler, void *userdata, Error *error) {
        Identity *identity;

        *m = (Member) {
                .daemon = daemon,
                .handler = handler,
                .userdata = userdata,
                .channels = { .event = daemon->event,
                              .on_revocations = on_revocations,
                              .on_move = on_move,
                              .userdata = m },
        };
        TAILQ_INIT(&m->channels.channels);
        m->tunnels = tunnels_new(m);

        _cleanup_free_ char *path = member_state_file(m, "identity");
        int r = identity_load(path, &identity, error);
        if (r < 0)
                return r;

        /* `nfltrctl up` may have had to give its relay another port. */
        uint64_t port;
        if (identity && identity->relay_serial == 0 &&
            parse_unsigned(strempty(getenv("NFLTR_RELAY_PORT")), 1, UINT16_MAX, &port) >= 0)
                identity->relay.port = port;

        sharer_start(m);
        adopt(m, identity);
        joiner_resume(m);
        return 0;
}

void member_done(Member *m) {
        joiner_done(&m->joiner);
        relay_checks_cancel(m);
        m->tunnels = tunnels_free(m->tunnels);
        sharer_stop(m);
        m->announced = mfree(m->announced);
        adopt(m, NULL);
}

char *member_relay_name(const Member *m) {
        const Identity *identity = member_identity(m);

        return identity ? format_address(identity->relay.host, identity->relay.port) : xstrdup("");
}

Request *member_ask(const Member *m, const char *path, const void *request,
                    const ProtobufCMessageDescriptor *response_type, ResponseHandler handler,
                    void *userdata) {
        return request_start(uplink_connection(m->uplink),
                             &(CallHeaders) { path, member_identity(m)->authorization }, request,
                             response_type, handler, userdata);
}

int member_require_joined(const Member *m, Error *error) {
        if (member_identity(m))
                return 0;
        return error_set(error, ERROR_NOT_JOINED,
                         "This %s has not joined a fleet. Run `nfltrctl setup` or `nfltrctl %s join TOKEN`.",
                         m->daemon->name, m->daemon->name);
}

char *member_describe(const Member *m) {
        _cleanup_free_ char *relay = member_relay_name(m);
        Error error;

        if (!uplink_connection(m->uplink) &&
            (m->joiner.is_persistent || m->joiner.problem.code != ERROR_NONE))
                return xasprintf("%s %s", m->joiner.is_persistent ? "Trying to join." : "Could not join.",
                                 m->joiner.problem.message);
        if (member_require_joined(m, &error) < 0)
                return xstrdup(error.message);
        if (uplink_connection(m->uplink))
                return xasprintf("Connected to %s as %s.", relay, member_identity(m)->self.name);
        if (isempty(uplink_problem(m->uplink)))
                return xasprintf("Connecting to %s.", relay);
        return xasprintf("Not connected. %s", uplink_problem(m->uplink));
}

void member_add_metrics(const Member *m, Metrics *out) {
        metrics_add(out, "relay_connected", m->is_connected, "Whether it has a session at the relay.");
        metrics_add(out, "relay_sessions_lost_total", m->n_sessions_lost, "How often that has ended.");
        tunnels_add_metrics(m->tunnels, out);
        sharer_add_metrics(m, out);
}

void member_announce(Member *m) {
        _cleanup_free_ char *description = member_describe(m);
        bool was_connected = EXCHANGE(m->is_connected, m->uplink && uplink_connection(m->uplink));

        m->has_deputy &= m->is_connected;
        m->n_sessions_lost += was_connected && !m->is_connected;
        sharer_follow_uplink(m);
        if (streq(description, strempty(m->announced)))
                return;

        log_info("%s", description);
        free(EXCHANGE(m->announced, TAKE_PTR(description)));
        bus_service_emit_changed(m->bus, m->handler->path, MEMBER_INTERFACE,
                                 (const char *[]) { "Name", "Role", "Relay", "Connected", "Problem", NULL });
}
