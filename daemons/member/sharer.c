#include <sys/resource.h>

#include "base/log.h"
#include "base/text.h"
#include "member/sharer-private.h"

#define ANSWER_TIMEOUT (15 * USEC_PER_SEC)
#define ADDRESS_SIZE_MAX KIB
#define ERRANDS_MAX 32768
#define BUFFERS_SIZE_MAX (256 * MIB)
#define URL_PREFIX "https://"

/* A connection to the shared server. */
typedef struct Errand {
        Offering *offering;
        LIST_ENTRY(Errand) link;
        Splice *splice;
} Errand;

static const Error ended = { ERROR_TUNNEL_CLOSED, "The share has ended." };

static void name_in_url(const char *url, char ret[static RANDOM_ID_SIZE]) {
        string_copy(ret, RANDOM_ID_SIZE, strempty(startswith(url, URL_PREFIX)));
}

void offering_name(const Offering *o, char ret[static RANDOM_ID_SIZE]) {
        name_in_url(o->address ? o->address->url : "", ret);
}

static int save(const Member *m, Error *error) {
        _cleanup_buffer_ Buffer file = {};
        const Offering *o;

        /* Messages that follow each other read as one. */
        TAILQ_FOREACH(o, &m->sharer->offerings, link) {
                _cleanup_free_ char *target = target_format(&o->target);
                Share__Kept__Share share = { PROTOBUF_C_MESSAGE_INIT(&share__kept__share__descriptor),
                                             o->offer,
                                             target,
                                             o->expires_at,
                                             o->address,
                                             proto_field(KEY_BYTES(o->fleet_key)) };

                if (o->persists && o->address)
                        proto_pack(&file, &(Share__Kept) { PROTOBUF_C_MESSAGE_INIT(&share__kept__descriptor),
                                                           1, (Share__Kept__Share *[]) { &share } });
        }

        return member_save_list(m, "shares", buffer_bytes(&file), error);
}

static void hang_up(Offering *o, const Error *why) {
        o->sessions = link_close(o->sessions, why);
        o->call = call_cancel(o->call);
        connection_close(TAKE_PTR(o->connection), why);
}

static void errand_free(Errand *e) {
        splice_abort(e->splice, &ended);
        LIST_REMOVE(e, link);
        e->offering->member->sharer->n_errands--;
        free(e);
}

static void offering_free(Offering *o) {
        LIST_FOREACH_SAFE(e, &o->errands, link)
                errand_free(e);

        TAILQ_REMOVE(&o->member->sharer->offerings, o, link);
        hang_up(o, &ended);
        sd_event_source_disable_unref(o->timer);
        sd_event_source_disable_unref(o->expiry);
        sd_bus_message_unref(o->adding);
        tether_free(o->client);
        proto_free(o->offer);
        proto_free(o->address);
        free(o->authorization);
        free(o);
}

int offering_end(Offering *o, const char *how, const char *uid, Error *error) {
        _cleanup_free_ char *target = target_format(&o->target);
        const Member *m = o->member;
        bool was_saved = o->persists && o->address;
        char name[RANDOM_ID_SIZE];
        Error why;

        offering_name(o, name);
        if (o->address)
                log_record(RECORD(UNSHARED, .uid = uid), "The share %.8s of %s %s.", name, target, how);
        (void) error_set(&why, ERROR_TUNNEL_CLOSED, "The share %s.", how);
        offering_refuse_add(o, &why);
        tether_note(o->client, steady_now() < o->expires_at ? &why : NULL, true);
        offering_free(o);
        return was_saved ? save(m, error) : 0;
}

void offering_lapse(Offering *o, const char *how) {
        Error error;

        if (offering_end(o, how, NULL, &error) < 0)
                log_warning("%s", error.message);
}

static int on_expired(sd_event_source *source, usec_t now, void *userdata) {
        offering_lapse(userdata, "has expired");
        return 0;
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata);

/* A share that never had an address is given up, since someone waits to hear why. */
static void fail(Offering *o, const Error *error) {
        char name[RANDOM_ID_SIZE];

        if (!o->address) {
                offering_refuse_add(o, error);
                return offering_free(o);
        }

        offering_name(o, name);
        if (error->code != o->problem.code && error->code != ERROR_TUNNEL_CLOSED) {
                log_info("The share %.8s is not being served. %s", name, error->message);
                tether_note(o->client, error, false);
        }
        o->problem = *error;
        hang_up(o, &o->problem);
        timer_arm(o->member->daemon->event, &o->timer, redial_delay(o->n_failures++), on_timer, o);
}

/* Without a session it waits for one, so that a clone or a revoked machine stops as its uplink does. */
static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Offering *o = userdata;

        if (o->connection)
                fail(o, &(Error) { ERROR_STREAM_ERROR, "The relay does not answer." });
        else if (uplink_connection(o->member->uplink))
                offering_dial(o);
        return 0;
}

static int on_link_open(Link *link, const Principal *peer, void *userdata, Error *error) {
        ((Offering *) userdata)->n_failures = 0;
        return 0;
}

static void on_splice_end(const Error *error, void *userdata) {
        Errand *e = userdata;

        if (error && error->code == ERROR_TARGET_UNREACHABLE)
                tether_note(e->offering->client, error, false);
        e->splice = NULL;
        errand_free(e);
}

/* Whatever the relay asks for, there is only the one target. */
static void on_session(Link *link, Call *session, const char *service, void *userdata) {
        Offering *o = userdata;
        Sharer *sharer = o->member->sharer;

        if (sharer->n_errands >= sharer->n_errands_max) {
                session_abort(session,
                              &(Error) { ERROR_LIMIT_EXCEEDED, "This machine has too many visitors." });
                return;
        }

        Errand *e = new0(Errand, 1);

        sharer->n_visits++;
        sharer->n_errands++;
        e->offering = o;
        LIST_INSERT_HEAD(&o->errands, e, link);
        e->splice = splice_connect(o->member->daemon->event, session, &o->target, on_splice_end, e);
}

static void on_link_close(Link *link, const Error *error, void *userdata) {
        Offering *o = userdata;

        o->sessions = NULL;
        fail(o, error);
}

static bool is_address(const Share__Address *address) {
        char name[RANDOM_ID_SIZE];

        name_in_url(address->url, name);
        return random_id_is_valid(name) && (address->pin.len == 0 || address->pin.len == KEY_SIZE) &&
               address->url[strspn(address->url, "abcdefghijklmnopqrstuvwxyz0123456789.-:/")] == '\0';
}

static int adopt_address(Offering *o, const Share__Address *address, Error *error) {
        if (o->address && proto_equal(address, o->address))
                return 0;

        Share__Address *old = EXCHANGE(o->address, proto_duplicate(address));
        int r = o->persists ? save(o->member, error) : 0;
        Error moved;

        (void) error_set(&moved, ERROR_TUNNEL_CLOSED, "The share has moved to %s", address->url);
        tether_note(o->client, &moved, false);
        proto_free(r < 0 && !old ? TAKE_PTR(o->address) : old);
        return r;
}

static void on_answer(Call *call, void *userdata) {
        static const LinkHandler handler = { on_link_open, on_session, on_link_close };
        _cleanup_proto_ Share__Address *address = NULL;
        Offering *o = userdata;
        Sharer *sharer = o->member->sharer;
        Error error;

        int r = frame_take(call_input(call), ADDRESS_SIZE_MAX, &share__address__descriptor, &address);
        if (r == 0)
                return;
        if (r < 0 || !is_address(address))
                return fail(o, &(Error) { ERROR_STREAM_ERROR, "The relay's answer is malformed." });
        if (adopt_address(o, address, &error) < 0)
                return fail(o, &error);

        timer_arm(o->member->daemon->event, &o->timer, USEC_INFINITY, on_timer, o);
        o->problem = (Error) {};
        sharer->identity = sharer->identity ?: identity_new();
        o->sessions = link_on_call(
                o->member->daemon->event, TAKE_PTR(o->call),
                &(LinkSettings) { sharer->identity, .takes_sessions = true, .tally = sharer->tally },
                &handler, o);
        offering_answer_add(o);
}

static void on_refused(const Error *error, void *userdata) {
        static const Error too_old = { ERROR_UNIMPLEMENTED, "The relay is too old for shares. Upgrade it." };
        Offering *o = userdata;

        o->call = NULL;
        fail(o, !error || error->code == ERROR_UNIMPLEMENTED ? &too_old : error);
}

/* The call or the link tells of it. */
static void on_connection_close(const Error *error, void *userdata) {
        ((Offering *) userdata)->connection = NULL;
}

void offering_dial(Offering *o) {
        static const ConnectionHandler connection_handler = { .on_close = on_connection_close };
        static const CallHandler call_handler = { .on_input = on_answer, .on_close = on_refused };
        const Identity *identity = member_identity(o->member);
        sd_event *event = o->member->daemon->event;

        o->offer->lifetime_ms = MAX(usec_until(o->expires_at, steady_now()) / USEC_PER_MSEC, 1U);
        string_replace(&o->authorization, identity->authorization);
        o->connection = connection_dial(event, &identity->relay, &connection_handler, o);
        o->call = call_start(o->connection,
                             &(CallHeaders) { "/nfltr.share.v1.Shares/Serve", o->authorization },
                             &call_handler, o);
        call_send(o->call, o->offer);
        timer_arm(event, &o->timer, ANSWER_TIMEOUT, on_timer, o);
}

Offering *offering_new(Member *m, const Share__Offer *offer, const Target *target, usec_t expires_at) {
        Offering *o = new0(Offering, 1);

        *o = (Offering) { m, .offer = proto_duplicate(offer), .target = *target, .expires_at = expires_at };
        TAILQ_INSERT_TAIL(&m->sharer->offerings, o, link);
        timer_arm(m->daemon->event, &o->expiry, usec_until(expires_at, steady_now()), on_expired, o);
        return o;
}

void sharer_follow_uplink(Member *m) {
        const Identity *identity = member_identity(m);

        TAILQ_FOREACH_SAFE(o, &m->sharer->offerings, link)
                if (!identity || !key_equal(&o->fleet_key, &identity->fleet_key))
                        offering_lapse(o, "has ended, since the machine has left its fleet");
                else if (o->connection && !streq(o->authorization, identity->authorization))
                        fail(o, &(Error) { ERROR_STREAM_ERROR, "The machine has moved to another relay." });
                else if (!o->connection && !o->sessions && uplink_connection(m->uplink))
                        offering_dial(o);
}

static int parse_file(void *userdata, Bytes file, Error *error) {
        _cleanup_proto_ Share__Kept *kept = proto_unpack(&share__kept__descriptor, file);
        Member *m = userdata;
        Target target;

        if (!kept)
                return error_set(error, ERROR_INVALID_ARGUMENT, "It is damaged.");

        for (size_t i = 0; i < kept->n_shares; i++) {
                const Share__Kept__Share *share = kept->shares[i];

                if (!share->offer || !share->address || !is_address(share->address) ||
                    target_parse(share->target, &target, error) < 0)
                        return error_set(error, ERROR_INVALID_ARGUMENT, "An entry is damaged.");

                /* A clock that was set back gives it no more time than it had left. */
                usec_t latest = steady_now() + share->offer->lifetime_ms * USEC_PER_MSEC;
                Offering *o = offering_new(m, share->offer, &target, MIN(share->expires_at, latest));

                o->persists = true;
                (void) PROTO_COPY(o->fleet_key.bytes, share->fleet_key);
                o->address = proto_duplicate(share->address);
        }
        return 0;
}

static void free_offerings(Sharer *sharer) {
        TAILQ_FOREACH_SAFE(o, &sharer->offerings, link)
                offering_free(o);
}

void sharer_start(Member *m) {
        struct rlimit files = {};

        (void) getrlimit(RLIMIT_NOFILE, &files);
        m->sharer = new0(Sharer, 1);
        *m->sharer = (Sharer) { .tally = tally_new_alone(BUFFERS_SIZE_MAX),
                                .n_errands_max = MIN(files.rlim_cur / 4, (rlim_t) ERRANDS_MAX) };
        TAILQ_INIT(&m->sharer->offerings);
        if (member_load_list(m, "shares", parse_file, m) < 0)
                free_offerings(m->sharer);
}

void sharer_stop(Member *m) {
        if (!m->sharer)
                return;

        free_offerings(m->sharer);
        identity_free(m->sharer->identity);
        tally_unref(m->sharer->tally);
        m->sharer = mfree(m->sharer);
}

void sharer_add_metrics(const Member *m, Metrics *out) {
        size_t n = 0, n_served = 0;
        const Offering *o;

        TAILQ_FOREACH(o, &m->sharer->offerings, link) {
                n++;
                n_served += o->sessions != NULL;
        }
        metrics_add(out, "shares", n, "Shares of this machine.");
        metrics_add(out, "shares_served", n_served, "Those that the relay has now.");
        metrics_add(out, "share_visits_total", m->sharer->n_visits, "Connections made for their visitors.");
}
