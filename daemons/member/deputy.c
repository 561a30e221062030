/* A machine's deputy is a script's key in that machine's name. Local users get it in place of the machine's
 * own key, with which they could pose as the machine, or as the owner revoke others. */

#include "member/member.h"
#include "net/key-file.h"
#include "net/request.h"
#include "relay.pb-c.h"

typedef struct Asker {
        Member *member;
        sd_bus_message *call;
} Asker;

static Key deputy_key(const Member *m) {
        return hkdf_sha256(&member_identity(m)->relay_key, "nfltr deputy key v1");
}

static int reply(const Member *m, sd_bus_message *call) {
        _cleanup_free_ char *text = key_file_format(&(KeyFile) { member_identity(m)->relay, deputy_key(m) });

        return sd_bus_reply_method_return(call, "sb", text, m->has_deputy);
}

static void on_deputized(const void *response, const Error *error, void *userdata) {
        _cleanup_free_ Asker *asker = userdata;
        _cleanup_message_ sd_bus_message *call = asker->call;

        asker->member->has_deputy = !error;
        if (error && !(error_info(error->code)->flags & RETRYABLE))
                (void) bus_reply_error(call, error);
        else
                (void) reply(asker->member, call);
}

int deputy_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Relay__DeputizeRequest request = RELAY__DEPUTIZE_REQUEST__INIT;
        Member *m = userdata;
        Error error;

        if (member_require_joined(m, &error) < 0)
                return bus_reply_error(call, &error);
        if (m->has_deputy || !uplink_connection(m->uplink))
                return reply(m, call);

        Key key = deputy_key(m), hash = sha256(KEY_BYTES(key));
        Asker *asker = new0(Asker, 1);

        *asker = (Asker) { m, sd_bus_message_ref(call) };
        request.key_hash = proto_field(KEY_BYTES(hash));
        (void) member_ask(m, RELAY_METHOD("Deputize"), &request, &relay__empty__descriptor, on_deputized,
                          asker);
        return 1;
}
