/* Plain requests: a line for the path and its query, then the body. Each is tried on every route. */

#include "base/text.h"
#include "fuzz.h"
#include "mailbox.pb-c.h"
#include "net/proto-json.h"
#include "relay.pb-c.h"
#include "relay/feed.h"
#include "relay/route.h"

/* Between them they have every kind of field. */
static const struct {
        const char *route;
        const ProtobufCMessageDescriptor *type;
        const char *body_field;
} routes[] = {
        { "POST /labels", &presence__update_labels_request__descriptor },
        { "GET /events/{cursor}", &presence__watch_request__descriptor },
        { "POST /answer", &presence__watch_response__descriptor },
        { "POST /session", &relay__session_request__descriptor },
        { "PUT /machines/{name}/as/{role}", &relay__admit_request__descriptor },
        { "POST /mailboxes/{mailbox}", &mailbox__append_request__descriptor, "payload" },
};

static void try_labels(const Presence__UpdateLabelsRequest *request) {
        Presence__Label fixed = PRESENCE__LABEL__INIT, *pointer = &fixed;
        Listing *updated;
        Error error;

        fixed.key = fixed.value = (char *) "zone";

        Listing *listing = listing_new(&(Presence__Peer) PRESENCE__PEER__INIT, (Labels) { &pointer, 1 });
        if (listing_update(listing, request, &updated, &error) >= 0) {
                assert(listing_matches(updated, (Labels) { &pointer, 1 }));
                assert(listing_matches(updated, LABELS_OF(request, set)));
                listing_unref(updated);
        }
        listing_unref(listing);
}

static void try_round_trip(const ProtobufCMessageDescriptor *type, const void *request) {
        _cleanup_json_ Json *json = proto_to_json(request), *parsed = NULL;
        _cleanup_buffer_ Buffer encoded = {};
        Error error;

        assert(json_parse(bytes_from_string(json_format(json)), &parsed, &error) >= 0);
        assert(proto_put_json(&encoded, type, parsed, &error) >= 0);

        _cleanup_proto_ void *again = proto_unpack(type, buffer_bytes(&encoded));
        _cleanup_json_ Json *json_again = again ? proto_to_json(again) : NULL;

        assert(!again || json_object_equal(json, json_again));
}

void fuzz(Bytes input) {
        _cleanup_free_ char *path = fuzz_line(&input);

        for (size_t i = 0; i < ELEMENTSOF(routes); i++) {
                _cleanup_proto_ void *request = NULL;
                Error error;

                (void) route_takes_verb(routes[i].route, path);
                if (!route_takes_path(routes[i].route, path))
                        continue;

                if (route_read_request(routes[i].route, path, routes[i].type, input, routes[i].body_field,
                                       &request, &error) < 0) {
                        assert(error.code == ERROR_INVALID_ARGUMENT &&
                               text_is_utf8(bytes_from_string(error.message)));
                        continue;
                }

                try_round_trip(routes[i].type, request);
                if (routes[i].type == &presence__update_labels_request__descriptor)
                        try_labels(request);
        }
}

void fuzz_make_seeds(void) {
        fuzz_add_text("/labels?set.a=b+c%20&remove=d\n{'set':{'zona':'\\u00e9\\\\'},'remove':['zone.']}");
        fuzz_add_text("/events/a%2Fb-1?wait_ms=10&labels.a.b=\n");
        fuzz_add_text("/answer?reset=true\n{'events':[{'revision':1,'kind':'ARRIVED','peer':{'labels':{'a':'"
                      "'}}}]}");
        fuzz_add_text("/session?stamp=a\n{'hello':{'version':'1'},'heartbeat':{},'labels':null}");
        fuzz_add_text("/machines/a/as/ROLE_NODE?key_hash=AA%3D%3D\n{'key_hash':'AAEC','replace':false}");
        fuzz_add_text("/mailboxes/a?idempotency_key=k\nany bytes");
}
