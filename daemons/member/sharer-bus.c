#include "base/log.h"
#include "base/parse.h"
#include "member/sharer-private.h"
#include "net/base64url.h"

/* The relay has the real limits. These only keep an offer small. */
#define REQUEST_SIZE_MAX (6 * KIB)
#define OFFERINGS_MAX 64
#define PREFIX_LENGTH_MIN 6

static const char *const schemes[] = { [SHARE__SCHEME__SCHEME_NONE] = "",
                                       [SHARE__SCHEME__BEARER] = "bearer",
                                       [SHARE__SCHEME__BASIC] = "basic" };

static Json *describe(const Offering *o) {
        _cleanup_free_ char *target = target_format(&o->target),
                            *pin = base64_encode(proto_bytes(o->address->pin));
        Json *json = json_new_object();
        char name[RANDOM_ID_SIZE];

        offering_name(o, name);
        json_set_string(json, "name", name);
        json_set_string(json, "url", o->address->url);
        json_set_string(json, "target", target);
        json_set_unsigned(json, "expires_in_ms", usec_until(o->expires_at, steady_now()) / USEC_PER_MSEC);
        json_set_bool(json, "persist", o->persists);
        json_set_bool(json, "passthrough", o->offer->passthrough);
        json_set_string(json, "scheme", schemes[(unsigned) o->offer->scheme % ELEMENTSOF(schemes)]);

        Json *allowed = json_set(json, "allowed_addresses", json_new_array());
        for (size_t i = 0; i < o->offer->n_allowed_addresses; i++)
                json_append(allowed, json_new_text(bytes_from_string(o->offer->allowed_addresses[i])));

        json_set_string(json, "pin", pin);
        json_set_bool(json, "served", o->sessions);
        json_set_string(json, "problem", o->problem.message);
        json_set_unsigned(json, "visits", o->sessions ? link_count_sessions(o->sessions) : 0);
        return json;
}

void offering_refuse_add(Offering *o, const Error *error) {
        if (o->adding)
                (void) bus_reply_error(o->adding, error);
        o->adding = sd_bus_message_unref(o->adding);
}

static void on_client_gone(void *userdata) {
        offering_lapse(userdata, "has ended with its command");
}

void offering_answer_add(Offering *o) {
        _cleanup_close_ int notes = -1;
        Error error;

        if (!o->adding)
                return;
        if (!o->persists &&
            (notes = tether_new(o->member->daemon->event, on_client_gone, o, &o->client, &error)) < 0) {
                offering_refuse_add(o, &error);
                return on_client_gone(o);
        }

        _cleanup_message_ sd_bus_message *call = TAKE_PTR(o->adding);
        _cleanup_json_ Json *json = describe(o);
        _cleanup_free_ char *text = json_format_for_bus(json);
        const char *uid = bus_caller_uid(call);

        log_record(RECORD(SHARED, .uid = uid), "Uid %s shares %s as %.8s.", uid,
                   json_get_string(json, "target"), json_get_string(json, "name"));
        (void) sd_bus_reply_method_return(call, o->persists ? "s" : "sh", text, notes);
}

/* The same id gives the same name, also after a restart, and no other machine can make that. */
static Key secret_of(const Member *m, const char *request_id) {
        Key key = hkdf_sha256(&member_identity(m)->private_key, "nfltr share secret v1");

        return hmac_sha256(&key, bytes_from_string(request_id));
}

static Offering *find_by_secret(const Member *m, const Key *secret) {
        Offering *o;
        Key each;

        TAILQ_FOREACH(o, &m->sharer->offerings, link)
                if (PROTO_COPY(each.bytes, o->offer->secret) && key_equal(&each, secret))
                        return o;
        return NULL;
}

static int check_room(const Member *m, Error *error) {
        const Offering *o;
        size_t n = 0;

        TAILQ_FOREACH(o, &m->sharer->offerings, link)
                n++;
        return n < OFFERINGS_MAX ? 0 :
                                   error_set(error, ERROR_LIMIT_EXCEEDED,
                                             "This machine has too many shares. Remove one.");
}

/* A misspelt or mistyped restriction must not leave a share open. */
static int check_members(Json *request, Error *error) {
        static const struct {
                const char *name;
                enum json_type type;
        } members[] = {
                { "request_id", json_type_string },   { "target", json_type_string },
                { "lifetime_ms", json_type_int },     { "allowed_addresses", json_type_array },
                { "bearer", json_type_string },       { "basic", json_type_string },
                { "passthrough", json_type_boolean }, { "keep_host", json_type_boolean },
        };
        int n_known = 0;

        for (size_t i = 0; i < ELEMENTSOF(members); i++)
                n_known += json_get_typed(request, members[i].name, members[i].type) != NULL;
        if (!random_id_is_valid(strempty(json_get_string(request, "request_id"))) ||
            n_known != json_object_object_length(request) ||
            (json_get(request, "bearer") && json_get(request, "basic")))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The request lacks a request_id of 32 hexadecimal digits, or has a member "
                                 "that is unknown or of the wrong type. See xyz.nfltr.Shares1(5).");
        return 0;
}

/* Or a request with a new restriction would be told of a share without it. */
static bool is_repeat(const Offering *o, Share__Offer offer, const Target *target, bool persists) {
        offer.lifetime_ms = o->offer->lifetime_ms;
        return proto_equal(&offer, o->offer) && target->port == o->target.port &&
               streq(target->place, o->target.place) && persists == o->persists;
}

static int find_or_create(Member *m, Json *request, bool persists, Offering **ret, Error *error) {
        const Key secret = secret_of(m, json_get_string(request, "request_id"));
        uint64_t lifetime_ms = json_get_unsigned(request, "lifetime_ms");
        Json *allowed = json_get(request, "allowed_addresses");
        _cleanup_free_ char *basic = base64_encode(json_get_bytes(request, "basic")), *host = NULL;
        Key hash = hmac_sha256(&secret, json_get(request, "basic") ? bytes_from_string(basic) :
                                                                     json_get_bytes(request, "bearer"));
        _cleanup_strv_ char **ranges = NULL;
        Share__Offer offer = SHARE__OFFER__INIT;
        Target target;

        if (target_parse(strempty(json_get_string(request, "target")), &target, error) < 0 ||
            target_check(&target, m->daemon, error) < 0)
                return -EINVAL;
        if (lifetime_ms == 0 || lifetime_ms > DURATION_MAX / USEC_PER_MSEC)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A share lasts from 1 ms to 365 days.");

        for (size_t i = 0; i < json_length(allowed); i++)
                strv_add(&ranges, strempty(json_object_get_string(json_at(allowed, i))));
        if (!json_get_bool(request, "keep_host"))
                offer.host = host = target.port > 0 ? target_format(&target) : xstrdup("localhost");
        offer.secret = proto_field(KEY_BYTES(secret));
        offer.passthrough = json_get_bool(request, "passthrough");
        offer.allowed_addresses = ranges;
        offer.n_allowed_addresses = strv_length(ranges);
        if (json_get(request, "basic") || json_get(request, "bearer")) {
                offer.scheme = json_get(request, "basic") ? SHARE__SCHEME__BASIC : SHARE__SCHEME__BEARER;
                offer.credential_hash = proto_field(KEY_BYTES(hash));
        }

        if ((*ret = find_by_secret(m, &secret)))
                return is_repeat(*ret, offer, &target, persists) ?
                               0 :
                               error_set(error, ERROR_ALREADY_EXISTS, "Another share has this request_id.");
        if (check_room(m, error) < 0)
                return -EDQUOT;

        *ret = offering_new(m, &offer, &target, steady_now() + lifetime_ms * USEC_PER_MSEC);
        (*ret)->persists = persists;
        (*ret)->fleet_key = member_identity(m)->fleet_key;
        offering_dial(*ret);
        return 0;
}

static int add(Member *m, sd_bus_message *call, bool persists) {
        static const Error repeated = { ERROR_ALREADY_EXISTS, "The request has been made again." };
        _cleanup_json_ Json *request = NULL;
        Offering *o = NULL;
        const char *text;
        Error error;

        int r = sd_bus_message_read(call, "s", &text);
        if (r < 0)
                return r;
        if (strlen(text) > REQUEST_SIZE_MAX)
                return bus_refuse(call, ERROR_LIMIT_EXCEEDED, "The request has more than 6 KiB.");
        if (member_require_joined(m, &error) < 0 ||
            json_parse_exact(bytes_from_string(text), &request, &error) < 0 ||
            check_members(request, &error) < 0 || find_or_create(m, request, persists, &o, &error) < 0)
                return bus_reply_error(call, &error);

        offering_refuse_add(o, &repeated);
        tether_note(o->client, &repeated, true);
        o->client = tether_free(o->client);
        o->adding = sd_bus_message_ref(call);
        if (o->address)
                offering_answer_add(o);
        return 1;
}

static int method_share(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        return add(userdata, call, false);
}

static int method_store(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        return add(userdata, call, true);
}

/* By its URL, or by the start of its name. */
static int find_by_name(const Member *m, sd_bus_message *call, Offering **ret, Error *error) {
        char name[RANDOM_ID_SIZE];
        const char *typed = "";
        size_t n_found = 0;
        Offering *o;

        (void) sd_bus_message_read(call, "s", &typed);
        if (strstr(typed, "://"))
                typed = strstr(typed, "://") + strlen("://");

        size_t length = strcspn(typed, ".");

        TAILQ_FOREACH(o, &m->sharer->offerings, link) {
                offering_name(o, name);
                if (length >= PREFIX_LENGTH_MIN && strncasecmp(name, typed, length) == 0 && n_found++ == 0)
                        *ret = o;
        }
        return n_found == 1 ? 0 : error_set(error, ERROR_NOT_FOUND, "That names no single share.");
}

static int method_remove(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Offering *o = NULL;
        Error error;

        if (find_by_name(userdata, call, &o, &error) < 0)
                return bus_reply_error(call, &error);
        if (offering_end(o, "was removed", bus_caller_uid(call), &error) < 0)
                return bus_refuse(call, error.code,
                                  "%s The share is closed, but a restart may open it again.", error.message);
        return sd_bus_reply_method_return(call, NULL);
}

static int method_list(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *shares = json_new_array();
        const Member *m = userdata;
        const Offering *o;

        TAILQ_FOREACH(o, &m->sharer->offerings, link)
                if (o->address)
                        json_append(shares, describe(o));
        return bus_reply_json(call, shares);
}

/* No property, since anyone may read those, and a share's name is a secret. */
static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        SD_BUS_METHOD_WITH_ARGS("Share", SD_BUS_ARGS("s", request), SD_BUS_RESULT("s", share, "h", notes),
                                method_share, SD_BUS_VTABLE_UNPRIVILEGED | SD_BUS_VTABLE_SENSITIVE),
        SD_BUS_METHOD_WITH_ARGS("StoreShare", SD_BUS_ARGS("s", request), SD_BUS_RESULT("s", share),
                                method_store, SD_BUS_VTABLE_UNPRIVILEGED | SD_BUS_VTABLE_SENSITIVE),
        BUS_METHOD("RemoveShare", SD_BUS_ARGS("s", name), SD_BUS_NO_RESULT, method_remove),
        BUS_METHOD("ListShares", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", shares), method_list),
        SD_BUS_VTABLE_END,
};

int sharer_add_object(Member *m, sd_bus *bus) {
        return sd_bus_add_object_vtable(bus, NULL, m->handler->path, SHARES_INTERFACE, vtable, m);
}
