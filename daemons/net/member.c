#include "net/member.h"
#include "base/log.h"
#include "base/parse.h"

static char *state_file(const Member *m, const char *name) {
        return xasprintf("%s/%s", m->daemon->state_directory, name);
}

static int save(const Member *m, const Identity *identity, Error *error) {
        _cleanup_free_ char *path = state_file(m, "identity");

        return identity_save(identity, path, error);
}

static void on_revocations(void *userdata) {
        Member *m = userdata;
        Error error;

        /* They hold for now, and the next handshake after a restart brings them again. */
        if (save(m, member_identity(m), &error) < 0)
                log_warning("%s", error.message);
        m->handler->on_revocations(m->userdata);
}

int member_revoke(Member *m, const Key *key, Error *error) {
        identity_revoke(member_identity(m), key);
        channel_group_spread_revocations(&m->channels);
        m->handler->on_revocations(m->userdata);
        return save(m, member_identity(m), error);
}

static void adopt(Member *m, Identity *identity) {
        /* This fails the channels too, so none of them uses the old identity again. */
        m->uplink = uplink_free(m->uplink);
        identity_free(EXCHANGE(m->channels.identity, identity));
        if (identity)
                m->uplink = uplink_new(m->daemon->event, identity, &m->handler->uplink, m->userdata);
}

int member_init(Member *m, Daemon *daemon, const MemberHandler *handler, void *userdata, Error *error) {
        Identity *identity;

        *m = (Member){
                .daemon = daemon,
                .handler = handler,
                .userdata = userdata,
                .channels = { .event = daemon->event, .on_revocations = on_revocations, .userdata = m },
        };
        TAILQ_INIT(&m->channels.channels);

        _cleanup_free_ char *path = state_file(m, "identity");
        int r = identity_load(path, &identity, error);
        if (r < 0)
                return r;

        /* `nfltrctl up` may have had to give its relay another port. */
        uint64_t port;
        if (identity && parse_unsigned(strempty(getenv("NFLTR_RELAY_PORT")), 1, UINT16_MAX, &port) >= 0)
                identity->relay.port = port;

        adopt(m, identity);
        return 0;
}

void member_done(Member *m) {
        m->join = join_free(m->join);
        m->join_call = sd_bus_message_unref(m->join_call);
        m->announced = mfree(m->announced);
        adopt(m, NULL);
}

static char *relay_name(const Member *m) {
        const Identity *identity = member_identity(m);

        return identity ? format_address(identity->relay.host, identity->relay.port) : xstrdup("");
}

int member_require_joined(const Member *m, Error *error) {
        if (member_identity(m))
                return 0;
        return error_set(error, ERROR_NOT_JOINED,
                         "This %s has not joined a fleet. Run `nfltrctl setup` or `nfltrctl %s join TOKEN`.",
                         m->daemon->name, m->daemon->name);
}

char *member_describe(const Member *m) {
        _cleanup_free_ char *relay = relay_name(m);
        Error error;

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
}

void member_announce(Member *m) {
        _cleanup_free_ char *description = member_describe(m);
        bool was_connected = EXCHANGE(m->is_connected, m->uplink && uplink_connection(m->uplink));

        m->n_sessions_lost += was_connected && !m->is_connected;
        if (streq(description, strempty(m->announced)))
                return;

        log_info("%s", description);
        free(EXCHANGE(m->announced, TAKE_PTR(description)));
        bus_service_emit_changed(m->bus, m->handler->path, MEMBER_INTERFACE,
                                 (const char *[]){ "Name", "Role", "Relay", "Connected", "Problem", NULL });
}

static int reply_joined(const Member *m, sd_bus_message *call) {
        return sd_bus_reply_method_return(call, "s", member_identity(m)->self.name);
}

static void on_joined(Identity *identity, const Error *failure, void *userdata) {
        Member *m = userdata;
        _cleanup_message_ sd_bus_message *call = TAKE_PTR(m->join_call);
        _cleanup_free_ char *pending = state_file(m, "joining");
        Error error = failure ? *failure : (Error){};

        m->join = join_free(m->join);
        if (!identity || save(m, identity, &error) < 0) {
                identity_free(identity);
                log_warning("Could not join: %s", error.message);
                (void) bus_reply_error(call, &error);
                return;
        }

        (void) unlink(pending);
        log_record(RECORD(JOINED, .machine = identity->self.name, .uid = bus_caller_uid(call)),
                   "Joined as the %s %s.", role_name(identity->self.role), identity->self.name);
        adopt(m, identity);
        m->handler->uplink.on_change(false, m->userdata);
        (void) reply_joined(m, call);
}

static int check_token(const Member *m, const Token *token, const char *typed_name,
                       char name[static NAME_SIZE], Error *error) {
        if ((token->role == ROLE_NODE) != m->handler->is_node)
                return error_set(error, ERROR_INVALID_ARGUMENT, "This token is for %s.",
                                 m->handler->is_node ? "a hub: use `nfltrctl hub join`, then get a node's "
                                                       "from `nfltrctl invite NAME`" :
                                                       "a node: use `nfltrctl node join`");

        if (isempty(typed_name))
                name_from_hostname("-hub", name);
        else if (name_normalize(typed_name, name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");
        else if (token->role != ROLE_OWNER && !streq(name, token->name))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The invitation is for %s, not %s. Leave --name out, or invite that name.",
                                 token->name, name);
        return 0;
}

static int method_join(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Member *m = userdata;
        const Identity *current = member_identity(m);
        const char *text, *typed_name;
        char name[NAME_SIZE];
        Token token;
        Error error;

        int r = sd_bus_message_read(call, "ss", &text, &typed_name);
        if (r < 0)
                return r;
        if (token_parse(text, &token, &error) < 0 || check_token(m, &token, typed_name, name, &error) < 0)
                return bus_reply_error(call, &error);

        Key ticket_hash = token_ticket_hash(&token);
        if (current && key_equal(&current->ticket_hash, &ticket_hash))
                return reply_joined(m, call);
        if (current && current->self.role == ROLE_OWNER)
                return bus_refuse(
                        call, ERROR_ALREADY_EXISTS,
                        "This hub owns a fleet, and joining another would lose the fleet's key. To give "
                        "that fleet up, stop nfltr-hub and move %s away.",
                        m->daemon->state_directory);
        if (m->join)
                return bus_refuse(call, ERROR_ALREADY_EXISTS, "Another join is under way. Wait for it.");

        _cleanup_free_ char *pending = state_file(m, "joining");
        if (join_start(m->daemon->event, &token, name, pending, on_joined, m, &m->join, &error) < 0)
                return bus_reply_error(call, &error);

        m->join_call = sd_bus_message_ref(call);
        return 1;
}

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Member *m = userdata;
        const Principal *self = member_identity(m) ? &member_identity(m)->self : &(Principal){};
        _cleanup_free_ char *relay = relay_name(m);

        if (streq(property, "Connected"))
                return sd_bus_message_append(reply, "b", uplink_connection(m->uplink) != NULL);
        if (streq(property, "Name"))
                return sd_bus_message_append(reply, "s", self->name);
        if (streq(property, "Role"))
                return sd_bus_message_append(reply, "s", role_name(self->role));
        return sd_bus_message_append(reply, "s",
                                     streq(property, "Relay") ? relay : uplink_problem(m->uplink));
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_PROPERTY("Name", "s", get_property),
        BUS_PROPERTY("Role", "s", get_property),
        BUS_PROPERTY("Relay", "s", get_property),
        BUS_PROPERTY("Connected", "b", get_property),
        BUS_PROPERTY("Problem", "s", get_property),
        BUS_METHOD("Join", SD_BUS_ARGS("s", token, "s", name), SD_BUS_RESULT("s", joined_name), method_join),
        SD_BUS_VTABLE_END,
};

int member_add_object(Member *m, sd_bus *bus) {
        return sd_bus_add_object_vtable(bus, NULL, m->handler->path, MEMBER_INTERFACE, vtable, m);
}
