#include "member/relay-check.h"
#include "base/network.h"
#include "base/parse.h"
#include "net/certificate-check.h"
#include "net/request.h"
#include "relay.pb-c.h"

#define CHECKS_MAX 8
#define CHECK_TIMEOUT (15 * USEC_PER_SEC)
#define SKEW_MAX USEC_PER_MINUTE

typedef struct RelayCheck {
        LIST_ENTRY(RelayCheck) link;
        Member *member;
        sd_bus_message *call;
        /* A copy, since the machine may join again meanwhile. */
        RelayAddress address;
        Connection *connection;
        Request *request;
        sd_event_source *timeout;
} RelayCheck;

static void add_clock(Json *findings, usec_t relays) {
        usec_t ours = clock_now(CLOCK_REALTIME), skew = MAX(ours, relays) - MIN(ours, relays);
        _cleanup_free_ char *amount = format_duration(skew);

        /* Only certificates from a CA and the journal's times suffer. */
        if (skew > SKEW_MAX)
                findings_add(findings, "clock", HEALTH_WARNING,
                             "Run `sudo timedatectl set-ntp true` on whichever machine is wrong.",
                             "It is %s %s the relay's.", amount, ours > relays ? "ahead of" : "behind");
        else
                findings_add(findings, "clock", HEALTH_OK, NULL, "It is within a minute of the relay's.");
}

static void add_failure(Json *findings, const RelayCheck *c, const Error *error) {
        if (error->code == ERROR_UNAUTHENTICATED)
                findings_add(findings, "relay", HEALTH_FAILED, "Join again with a new token.", "%s",
                             error->message);
        else if (error->code != ERROR_PEER_UNTRUSTED)
                findings_add(
                        findings, "relay", HEALTH_FAILED,
                        "Run `nfltrctl doctor` on the relay's machine. If all is well there, check DNS, the "
                        "firewall and network.conf here.",
                        "%s", error->message);
        else
                findings_add(
                        findings, "certificate", HEALTH_FAILED,
                        c->address.is_pinned ?
                                "Give the relay its former key back, or join again with a new token." :
                                "Renew the relay's certificate for this name. If it is sound, check this "
                                "machine's clock, and its CAs in network.conf.",
                        "%s", error->message);
}

static void add_success(Json *findings, const RelayCheck *c, const Relay__Time *time) {
        _cleanup_free_ char *session = member_describe(c->member);

        findings_add(findings, "relay", uplink_connection(c->member->uplink) ? HEALTH_OK : HEALTH_FAILED,
                     "The relay answers now. If this lasts for 10 s, restart the daemon.", "%s", session);
        if (c->address.is_pinned)
                findings_add(findings, "certificate", HEALTH_OK, NULL,
                             "The relay has the key that the token pinned.");
        else
                findings_add_certificate(findings, connection_peer_certificate(c->connection),
                                         c->address.host);

        if (time)
                add_clock(findings, time->unix_usec);
        else
                findings_add(findings, "clock", HEALTH_WARNING, "Upgrade the relay.",
                             "The relay does not tell its time.");
}

static void check_free(RelayCheck *c) {
        LIST_REMOVE(c, link);
        c->member->n_relay_checks--;
        request_cancel(c->request);
        connection_close(c->connection, &(Error) { ERROR_STREAM_ERROR, "The check is over." });
        sd_event_source_disable_unref(c->timeout);
        sd_bus_message_unref(c->call);
        free(c);
}

static void on_response(const void *response, const Error *error, void *userdata) {
        _cleanup_json_ Json *findings = json_new_array();
        RelayCheck *c = userdata;

        c->request = NULL;
        if (error && error->code != ERROR_UNIMPLEMENTED)
                add_failure(findings, c, error);
        else
                add_success(findings, c, response);
        (void) bus_reply_json(c->call, findings);
        check_free(c);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        RelayCheck *c = userdata;

        request_cancel(c->request);
        on_response(NULL, &(Error) { ERROR_STREAM_ERROR, "The relay does not answer." }, c);
        return 0;
}

static void on_close(const Error *error, void *userdata) {
        ((RelayCheck *) userdata)->connection = NULL;
}

static bool has_bad_settings(Json *findings) {
        _cleanup_network_ NetworkConfig config = {};
        _cleanup_buffer_ Buffer bundle = {};
        Error error;

        if (network_config_load(&config, &error) >= 0 &&
            network_read_ca_bundle(&config, &bundle, &error) >= 0)
                return false;
        findings_add(findings, "relay", HEALTH_FAILED, "Correct network.conf. That needs no restart.", "%s",
                     error.message);
        return true;
}

int relay_check_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        static const ConnectionHandler handler = { .on_close = on_close };
        _cleanup_json_ Json *findings = json_new_array();
        Member *m = userdata;
        Error error;

        if (member_require_joined(m, &error) < 0)
                return bus_reply_error(call, &error);
        if (m->n_relay_checks >= CHECKS_MAX)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED, "Too many checks are under way. Try again.");
        if (has_bad_settings(findings))
                return bus_reply_json(call, findings);

        RelayCheck *c = new0(RelayCheck, 1);

        *c = (RelayCheck) { .member = m,
                            .call = sd_bus_message_ref(call),
                            .address = member_identity(m)->relay };
        LIST_INSERT_HEAD(&m->relay_checks, c, link);
        m->n_relay_checks++;
        c->connection = connection_dial(m->daemon->event, &c->address, &handler, c);
        c->request = request_start(
                c->connection, &(CallHeaders) { RELAY_METHOD("GetTime"), member_identity(m)->authorization },
                &(Relay__Empty) RELAY__EMPTY__INIT, &relay__time__descriptor, on_response, c);
        timer_arm(m->daemon->event, &c->timeout, CHECK_TIMEOUT, on_timeout, c);
        return 1;
}

void relay_checks_cancel(Member *m) {
        LIST_FOREACH_SAFE(c, &m->relay_checks, link)
                check_free(c);
}
