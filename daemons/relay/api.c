#include "relay/api.h"
#include "base/log.h"
#include "base/parse.h"
#include "net/proto-json.h"
#include "relay/route.h"
#include "relay/server.h"

#define FIELDS_MAX 12
#define PATH_SIZE_MAX (2 * KIB)

#define FOREACH_METHOD(method, m)                                                  \
        for (const ApiMethod *const *service = (m)->services; *service; service++) \
                for (const ApiMethod *method = *service; (method)->serve; (method)++)

const ApiMethod *api_find_rpc(const Manager *m, const char *path) {
        FOREACH_METHOD(method, m)
                if (method->rpc && streq(method->rpc, path))
                        return method;
        return NULL;
}

const ApiMethod *api_find_route(const Manager *m, const CallHeaders *headers) {
        FOREACH_METHOD(method, m)
                if (method->route && route_takes_verb(method->route, headers->method) &&
                    route_takes_path(method->route, headers->path))
                        return method;
        return NULL;
}

const Error *bad_message(int result) {
        static const Error too_large = { ERROR_LIMIT_EXCEEDED, "A request has at most 1024 bytes." };
        static const Error malformed = { ERROR_INVALID_ARGUMENT,
                                         "The request is missing, compressed or malformed." };

        return result == -EMSGSIZE ? &too_large : &malformed;
}

static void finish_plain(Call *call, const void *response, const Error *error, unsigned status,
                         const char *const *more_fields) {
        const char *fields[2 * FIELDS_MAX + 1] = { "cache-control", "no-store" }, **next = fields + 2;
        _cleanup_buffer_ Buffer body = {};
        char length[24];

        if (error) {
                _cleanup_json_ Json *json = json_new_error(error);

                buffer_append(&body, bytes_from_string(json_format(json)));
        } else if (response)
                proto_write_json(&body, response);

        if (body.size > 0) {
                buffer_append(&body, bytes_from_string("\n"));
                *next++ = "content-type";
                *next++ = "application/json";
        }
        if (status != 204 && status != 304) {
                snprintf(length, sizeof(length), "%zu", body.size);
                *next++ = "content-length";
                *next++ = length;
        }
        if (error) {
                *next++ = "nfltr-error";
                *next++ = error_name(error->code);
        }
        if (error && error->code == ERROR_UNAUTHENTICATED) {
                *next++ = "www-authenticate";
                *next++ = "Bearer";
        }
        for (; more_fields && *more_fields; more_fields += 2) {
                assert(next + 2 < fields + ELEMENTSOF(fields));
                *next++ = more_fields[0];
                *next++ = more_fields[1];
        }

        call_respond(call, status ?: error ? error_http_status(error->code) : 200, fields);
        call_forward(call, &body);
        call_finish(call, NULL);
}

void api_refuse(Call *call, bool is_plain, const Error *error, unsigned status) {
        if (is_plain)
                finish_plain(call, NULL, error, status, NULL);
        else
                call_finish(call, error);
}

void api_refuse_route(const Manager *m, Call *call, const CallHeaders *headers) {
        _cleanup_strv_ char **verbs = NULL;
        Error error;

        FOREACH_METHOD(method, m)
                if (method->route && route_takes_path(method->route, headers->path))
                        strv_take(&verbs, xstrndup(method->route, strcspn(method->route, " ")));
        if (!verbs)
                return finish_plain(call, NULL, &no_such_method, 404, NULL);

        _cleanup_free_ char *allowed = strv_join(verbs, ", ");

        (void) error_set(&error, ERROR_UNIMPLEMENTED, "This path takes only %s.", allowed);
        finish_plain(call, NULL, &error, 405, (const char *[]) { "allow", allowed, NULL });
}

static void finish_call(Exchange *x, const void *response, const Error *error, unsigned status,
                        const char *const *fields) {
        Call *call = TAKE_PTR(x->call);

        if (!call)
                return;

        if (x->has_responded && error)
                call_cancel(call);
        else if (x->is_plain && !x->has_responded)
                finish_plain(call, response, error, status, fields);
        else {
                if (response && !error)
                        call_send(call, response);
                call_finish(call, error);
        }
}

static ExchangeHandler stop_waiting(Exchange *x) {
        if (x->on_over) {
                LIST_REMOVE(x, waiting_link);
                x->manager->n_waiting--;
        }
        if (x->timer)
                (void) sd_event_source_set_enabled(x->timer, SD_EVENT_OFF);
        return TAKE_PTR(x->on_over);
}

static void forget_caller(Exchange *x) {
        if (TAKE_PTR(x->caller))
                LIST_REMOVE(x, caller_link);
}

void exchange_end(Exchange *x, const void *response, const Error *error, unsigned status,
                  const char *const *fields) {
        if (error && (error->code == ERROR_TOKEN_REFUSED || error->code == ERROR_PERMISSION_DENIED))
                log_record(RECORD(DENIED, .account = x->account ? x->account->name : NULL,
                                  .asked_by = x->asker, .reason = error_name(error->code)),
                           "Denied %s to %s: %s",
                           x->method->rpc ? basename(x->method->rpc) : x->method->route, x->asker,
                           error->message);

        finish_call(x, response, error, status, fields);
        (void) stop_waiting(x);
        forget_caller(x);
        client_unref(x->client);
        sd_event_source_disable_unref(x->timer);
        proto_free(x->request);
        free(x);
}

void exchange_answer(Exchange *x, const void *response) {
        exchange_end(x, response, NULL, 0, NULL);
}

void exchange_fail(Exchange *x, const Error *error) {
        exchange_end(x, NULL, error, 0, NULL);
}

void exchange_respond(Exchange *x, unsigned status, const char *const *fields) {
        x->has_responded = true;
        if (x->call)
                call_respond(x->call, status, fields);
}

int exchange_charge(Exchange *x, Tally *tally, Error *error) {
        return x->call ? client_vouch(x->client, x->call, tally, error) : 0;
}

/* Until the service has the exchange, nobody else would end it. */
static bool is_being_read(const Exchange *x) {
        return !x->method->is_raw && !x->request;
}

static void interrupt(Exchange *x, const Error *why) {
        ExchangeHandler on_over = stop_waiting(x);

        finish_call(x, NULL, why, 0, NULL);
        if (on_over)
                on_over(x);
        else if (is_being_read(x))
                exchange_answer(x, NULL);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        Exchange *x = userdata;

        if (x->manager->drain_deadline > 0)
                interrupt(x, &relay_draining);
        else
                stop_waiting(x)(x);
        return 0;
}

void exchange_wait(Exchange *x, usec_t timeout, ExchangeHandler on_over) {
        Manager *m = x->manager;

        (void) stop_waiting(x);
        if (!on_over)
                return;

        x->on_over = on_over;
        LIST_INSERT_HEAD(&m->waiting, x, waiting_link);
        m->n_waiting++;
        if (!x->call || m->drain_deadline > 0)
                timeout = 0;
        else if (timeout != USEC_INFINITY)
                x->client->busy_until = MAX(x->client->busy_until, steady_now() + timeout);
        timer_arm(m->daemon->event, &x->timer, timeout, on_timeout, x);
}

void api_forget_caller(Machine *caller, const Error *why) {
        for (Exchange *x; (x = LIST_FIRST(&caller->exchanges));) {
                forget_caller(x);
                interrupt(x, why);
        }
}

void api_drain(Manager *m) {
        for (Exchange *x; (x = LIST_FIRST(&m->waiting));)
                interrupt(x, &relay_draining);
}

static size_t size_max(const ApiMethod *method) {
        return method->size_max ?: REQUEST_SIZE_MAX;
}

static int refuse_size(const ApiMethod *method, Error *error) {
        return error_set(error, ERROR_LIMIT_EXCEEDED, "A %s has at most %zu bytes.",
                         method->body_field ?: "request", size_max(method));
}

/* These two return 1 with x->request, or 0 if more is to come. */
static int read_message(Exchange *x, Error *error) {
        const ApiMethod *method = x->method;

        int r = frame_take(call_input(x->call),
                           size_max(method) + (method->body_field ? REQUEST_SIZE_MAX : 0),
                           method->request_type, &x->request);
        if (r == 0 && !call_input_ended(x->call))
                return 0;
        if (r == -EMSGSIZE)
                return refuse_size(method, error);
        if (r <= 0)
                return error_copy(error, bad_message(r));

        /* They take many times their size, for as long as the exchange waits. */
        proto_drop_unknown_fields(x->request);
        if (!method->body_field)
                return 1;

        const ProtobufCBinaryData *body =
                (const void *) ((char *) x->request + protobuf_c_message_descriptor_get_field_by_name(
                                                              method->request_type, method->body_field)
                                                              ->offset);
        return body->len > size_max(method) ? refuse_size(method, error) : 1;
}

static int read_plain(Exchange *x, Error *error) {
        const ApiMethod *method = x->method;
        Buffer *body = call_input(x->call);

        if (body->size > size_max(method))
                return refuse_size(method, error);
        if (!call_input_ended(x->call))
                return 0;

        int r = route_read_request(method->route, x->path, method->request_type, buffer_bytes(body),
                                   method->body_field, &x->request, error);
        buffer_done(body);
        return r < 0 ? r : 1;
}

static void on_input(Call *call, void *userdata) {
        Exchange *x = userdata;
        Error error;

        if (x->on_input)
                return x->on_input(x);
        if (!is_being_read(x))
                return buffer_done(call_input(call));

        int r = x->is_plain ? read_plain(x, &error) : read_message(x, &error);
        if (r > 0)
                r = x->method->serve(x, x->request, &error);
        if (r < 0)
                exchange_fail(x, &error);
}

static void on_sent(Call *call, size_t n, void *userdata) {
        Exchange *x = userdata;

        if (x->on_sent)
                x->on_sent(x, n);
}

static void on_close(const Error *error, void *userdata) {
        Exchange *x = userdata;

        x->call = NULL;
        interrupt(x, NULL);
}

static int check_access(const Exchange *x, Error *error) {
        ApiAccess access = x->method->access;

        if (access == ANYONE)
                return 0;
        if (!x->caller)
                return error_copy(error, &unknown_key);
        if (access == OWNER && x->caller->role != ROLE_OWNER)
                return error_set(error, ERROR_PERMISSION_DENIED, "Only the fleet's owner may do this.");
        if (access == ANY_MACHINE && x->caller->role == ROLE_SCRIPT)
                return refuse_script(error);
        return 0;
}

static int check_announced_size(const ApiMethod *method, const CallHeaders *headers, Error *error) {
        const char *length = call_header(headers, "content-length");

        return length && parse_unsigned(length, 0, size_max(method), &(uint64_t) { 0 }) < 0 ?
                       refuse_size(method, error) :
                       0;
}

static int begin(Exchange *x, const CallHeaders *headers, Error *error) {
        const ApiMethod *method = x->method;

        if (check_access(x, error) < 0)
                return -EPERM;
        if (!method->is_raw)
                return x->is_plain ? check_announced_size(method, headers, error) : 0;
        if (x->is_plain && method->request_type &&
            route_read_request(method->route, x->path, method->request_type, (Bytes) {}, NULL, &x->request,
                               error) < 0)
                return -EINVAL;

        x->headers = headers;
        return method->serve(x, x->request, error);
}

void api_serve(const ApiMethod *method, Client *client, Call *call, const CallHeaders *headers,
               bool is_plain, Machine *caller) {
        static const CallHandler handler = { on_input, on_sent, on_close };
        static const Error too_long = { ERROR_LIMIT_EXCEEDED,
                                        "A path and its query have at most 2048 bytes." };
        const char *path = is_plain ? headers->path : "";

        if (strlen(path) > PATH_SIZE_MAX)
                return api_refuse(call, true, &too_long, 414);

        Exchange *x = must(malloc(sizeof(Exchange) + strlen(path) + 1));
        Error error;

        *x = (Exchange) { client->manager,
                          method,
                          is_plain,
                          .call = call,
                          .client = client_ref(client),
                          .account = caller ? caller->account : client->account };
        memcpy(x->path, path, strlen(path) + 1);

        /* A guest is a stranger here. */
        if (caller && caller->role != ROLE_NONE) {
                x->caller = caller;
                LIST_INSERT_HEAD(&caller->exchanges, x, caller_link);
        }
        STRING_COPY(x->asker, x->caller ? caller->name : connection_origin(client->connection));

        call_set_handler(call, &handler, x);
        if (begin(x, headers, &error) < 0)
                exchange_fail(x, &error);
}
