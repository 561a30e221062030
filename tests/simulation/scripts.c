/* Two scripts for each of two accounts. Each call has a connection of its own. Once all have made their
 * calls and the relay has lost power, one for each account reads what is left, and clears it away. */

#include "base/proto.h"
#include "base/text.h"
#include "blob-audit.h"
#include "faults.h"
#include "net/grpc.h"

#define METHOD(name) "/nfltr.blob.v1.Blobs/" name
#define ERRANDS_MAX 16
#define CALL_TIMEOUT (12 * USEC_PER_SEC)
#define RETRY_DELAY (3 * USEC_PER_SEC)

typedef struct Script {
        Host host;
        unsigned n_left;
        /* How far the closing steps have come. */
        unsigned step;
        bool is_done;
        /* As the relay has last told this one. */
        size_t held[OBJECTS_MAX];

        Errand errand;
        Connection *connection;
        Call *call;
        sd_event_source *pace, *timeout;
        Blob__Blob *answer;
        size_t wrong_byte;
        bool is_charged;
} Script;

static Script scripts[SCRIPTS_MAX];
static unsigned n_scripts, n_at_work;

const Host *script_host(unsigned number, const char **ret_account) {
        *ret_account = account_names[number % ACCOUNTS_MAX];
        return number < n_scripts ? &scripts[number].host : NULL;
}

static void begin_errand(void *userdata);

static void begin_closing(void) {
        for (Script *s = scripts; s < scripts + ACCOUNTS_MAX; s++) {
                s->is_done = false;
                later(&s->host, USEC_PER_MSEC, begin_errand, s);
        }
        faults_cut_relays_power();
}

static void go_on(Script *s, bool has_failed) {
        if (s->n_left == 0) {
                bool is_last = s->step == 2 * OBJECTS_MAX + 1;

                has_failed |= is_last && s->is_charged;
                s->step += !has_failed;
                s->is_done = is_last && !has_failed;
        } else if (--s->n_left == 0) {
                s->is_done = true;
                if (--n_at_work == 0)
                        begin_closing();
                return;
        }

        if (!s->is_done)
                later(&s->host, has_failed ? roll(RETRY_DELAY) : roll_span(USEC_PER_SEC), begin_errand, s);
}

static void end_errand(Script *s, const Error *error, bool is_silent) {
        Call *call = TAKE_PTR(s->call);

        trace("%s", error ? error->message : "is answered");
        if (call)
                call_set_handler(call, NULL, NULL);
        network_cut(&s->host, is_silent);
        s->connection = connection_close(s->connection, NULL);
        s->pace = sd_event_source_disable_unref(s->pace);
        s->timeout = sd_event_source_disable_unref(s->timeout);

        errand_end(&s->errand, s->answer, error);
        if (s->answer)
                s->held[s->errand.object] = s->answer->held;
        else if (error && error->code == ERROR_BLOB_UPLOAD_GAP)
                s->held[s->errand.object] = 0;
        s->answer = proto_free(s->answer);
        go_on(s, error && error->code != ERROR_BLOB_NOT_FOUND);
}

static int give_up(sd_event_source *source, usec_t now, void *userdata) {
        end_errand(userdata, &(Error) { ERROR_STREAM_ERROR, "gives up" }, one_in(2));
        return 0;
}

static void on_close(const Error *error, void *userdata) {
        Script *s = userdata;

        s->call = NULL;
        end_errand(s, error, false);
}

static void on_input(Call *call, void *userdata) {
        Script *s = userdata;
        Errand *e = &s->errand;
        Buffer *input = call_input(call);
        Blob__GetResponse *piece;
        Blob__ListResponse *list;

        if (e->kind == ERRAND_PUT || e->kind == ERRAND_PROBE)
                (void) frame_take(input, MIB, &blob__blob__descriptor, &s->answer);
        while (e->kind == ERRAND_GET &&
               frame_take(input, MIB, &blob__get_response__descriptor, &piece) > 0) {
                errand_check_data(e, proto_bytes(piece->data));
                proto_free(piece);
        }
        if (e->kind == ERRAND_LIST && frame_take(input, MIB, &blob__list_response__descriptor, &list) > 0) {
                errand_check_list(e, list);
                s->is_charged = list->used_bytes > 0;
                proto_free(list);
        }
}

static int on_pace(sd_event_source *source, usec_t now, void *userdata);

static void send_data(Script *s, Blob__PutRequest *message) {
        Errand *e = &s->errand;
        size_t size = e->end - e->position;
        uint8_t data[OBJECT_SIZE_MAX];

        size = one_in(2) ? size : roll(size + 1);
        memcpy(data, objects[e->object].data, e->end);
        data[s->wrong_byte] ^= e->is_corrupt;
        message->data = proto_field(BYTES(data + e->position, size));
        call_send(s->call, message);
        message->data = (ProtobufCBinaryData) {};

        /* Another put goes first after a long pause, and the relay gives up after a longer one. */
        if ((e->position += size) < e->end)
                timer_arm(host_event(&s->host), &s->pace, roll(one_in(6) ? CALL_TIMEOUT : world.latency),
                          on_pace, s);
        else
                call_end_output(s->call);
}

static int on_pace(sd_event_source *source, usec_t now, void *userdata) {
        send_data(userdata, &(Blob__PutRequest) BLOB__PUT_REQUEST__INIT);
        return 0;
}

static void send_put(Script *s) {
        Blob__PutRequest message = BLOB__PUT_REQUEST__INIT;
        Blob__Part part = BLOB__PART__INIT;
        const Errand *e = &s->errand;
        Object *o = &objects[e->object];

        part.offset = e->start;
        part.length = e->end - e->start;
        part.is_running = one_in(2);

        Key digest = sha256(bytes_skip(BYTES(o->data, e->end), part.is_running ? 0 : e->start));

        if (e->has_digest)
                part.sha256 = proto_field(KEY_BYTES(digest));
        message.sha256 = o->name;
        message.size = o->size;
        message.part = part.length < o->size || e->has_digest ? &part : NULL;
        s->wrong_byte = e->start + roll(part.length);
        send_data(s, &message);
}

static void send_request(Script *s) {
        Blob__ProbeRequest probe = BLOB__PROBE_REQUEST__INIT;
        Blob__GetRequest get = BLOB__GET_REQUEST__INIT;
        Blob__Name name = BLOB__NAME__INIT;
        const Errand *e = &s->errand;

        probe.sha256 = get.sha256 = name.sha256 = objects[e->object].name;
        probe.size = objects[e->object].size;
        get.offset = e->start;
        get.length = e->end - e->start;
        call_send(s->call, (const void *[]) {
                                   [ERRAND_PROBE] = &probe,
                                   [ERRAND_GET] = &get,
                                   [ERRAND_DELETE] = &name,
                                   [ERRAND_LIST] = &(Blob__ListRequest) BLOB__LIST_REQUEST__INIT }[e->kind]);
        call_end_output(s->call);
}

static void choose_at_random(const Script *s, Errand *e) {
        static const unsigned kinds[] = { ERRAND_PUT,   ERRAND_PUT, ERRAND_PUT, ERRAND_PUT,    ERRAND_PUT,
                                          ERRAND_PROBE, ERRAND_GET, ERRAND_GET, ERRAND_DELETE, ERRAND_LIST };

        e->kind = kinds[roll(ELEMENTSOF(kinds))];
        e->object = roll(1 + roll(OBJECTS_MAX));
        for (unsigned i = 0; i < OBJECTS_MAX; i++)
                if (s->held[i] > 0 && s->held[i] < objects[i].size && !one_in(4))
                        e->object = i;

        size_t size = e->end = objects[e->object].size, held = s->held[e->object];

        if (size > 0 && !one_in(4)) {
                e->start = e->kind == ERRAND_GET     ? roll(size) :
                           held < size && !one_in(4) ? held :
                                                       roll(held);
                e->end = MIN(size, e->start + 1 + roll(size * 2 / 3));
        }
        if (e->kind == ERRAND_PUT && size > 0) {
                e->has_digest = e->end < size || one_in(2);
                e->is_corrupt = one_in(8);
        }
}

/* A list, a read of each object, a deletion of each, and lists until nothing is charged. */
static void choose_closing_step(const Script *s, Errand *e) {
        bool will_expire = blob_config.retention < USEC_PER_DAY;

        e->kind = s->step == 0 || s->step > 2 * OBJECTS_MAX ? ERRAND_LIST :
                  s->step <= OBJECTS_MAX || will_expire     ? ERRAND_GET :
                                                              ERRAND_DELETE;
        e->object = s->step % OBJECTS_MAX;
        e->end = objects[e->object].size;
}

static void begin_errand(void *userdata) {
        static const char *const methods[] = { METHOD("Put"), METHOD("Probe"), METHOD("Get"),
                                               METHOD("Delete"), METHOD("List") };
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        char authorization[sizeof("Bearer ") + KEY_HEX_SIZE];
        Script *s = userdata;
        Errand *e = &s->errand;
        Key key = host_key(&s->host);

        *e = (Errand) { .account = s->host.number % ACCOUNTS_MAX };
        (s->n_left > 0 ? choose_at_random : choose_closing_step)(s, e);
        e->position = e->start;
        errand_begin(e);
        trace("%s of %u, %zu to %zu%s", basename(methods[e->kind]), e->object, e->start, e->end,
              e->is_corrupt ? ", corrupt" : "");

        if (s->n_left > 0 && one_in(12))
                faults_plan_for_relay(roll(8 * world.latency));
        timer_arm(host_event(&s->host), &s->timeout,
                  s->n_left > 0 && one_in(10) ? roll(8 * world.latency) : CALL_TIMEOUT, give_up, s);

        hex_encode(KEY_BYTES(key), stpcpy(authorization, "Bearer "));
        s->connection = connection_dial(host_event(&s->host), NULL, NULL, NULL);
        s->call = call_start(s->connection, &(CallHeaders) { methods[e->kind], authorization }, &handler, s);
        (e->kind == ERRAND_PUT ? send_put : send_request)(s);
}

void scripts_plan(usec_t window) {
        if (!world.has_blobs)
                return;

        usec_t start = roll(window);

        blob_audit_reset();
        n_at_work = n_scripts = SCRIPTS_MAX;
        for (unsigned i = 0; i < n_scripts; i++) {
                scripts[i] =
                        (Script) { { "user", ROLE_SCRIPT, i, .is_running = true }, 1 + roll(ERRANDS_MAX) };
                scripts[i].host.name[4] = (char) ('0' + i);
                later(&scripts[i].host, start + roll_span(USEC_PER_SEC), begin_errand, &scripts[i]);
        }
}

bool scripts_are_done(void) {
        for (const Script *s = scripts; s < scripts + n_scripts; s++)
                if (!s->is_done)
                        return false;
        return !filesystem_has_files();
}

void scripts_reset(void) {
        n_scripts = 0;
}
