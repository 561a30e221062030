/* One gRPC call on one HTTP/2 stream. call_dispatch() acts on what call-frames.c has noted. */

#include "base/parse.h"
#include "base/text.h"
#include "net/grpc-private.h"

#define CONTENT_TYPE "application/grpc"

const char *const call_header_names[_HEADER_MAX] = {
        [HEADER_HTTP_STATUS] = ":status",
        [HEADER_GRPC_STATUS] = "grpc-status",
        [HEADER_GRPC_MESSAGE] = "grpc-message",
        [HEADER_ERROR] = "nfltr-error",
};

/* An array of nghttp2_nv. */
typedef Buffer HeaderList;
#define HEADERS_OF(list) (const nghttp2_nv *) (list).memory, (list).size / sizeof(nghttp2_nv)

static void add_header(HeaderList *list, const char *name, const char *value) {
        if (value) {
                nghttp2_nv pair = { (uint8_t *) name, (uint8_t *) value, strlen(name), strlen(value) };

                buffer_append(list, BYTES(&pair, sizeof(pair)));
        }
}

static void add_headers(HeaderList *list, const char *const *fields) {
        for (; *fields; fields += 2)
                add_header(list, fields[0], fields[1]);
}

Call *call_new(Connection *c) {
        Call *call = new0(Call, 1);

        call->connection = c;
        TAILQ_INSERT_TAIL(&c->calls, call, link);
        c->n_calls++;
        return call;
}

static void forget_headers(Call *call) {
        for (Header h = 0; h < _HEADER_MAX; h++)
                call->headers[h] = mfree(call->headers[h]);
}

void call_mark_ready(Call *call) {
        if (!EXCHANGE(call->is_ready, true))
                TAILQ_INSERT_TAIL(&call->connection->ready, call, ready_link);
}

static void unmark_ready(Call *call) {
        if (EXCHANGE(call->is_ready, false))
                TAILQ_REMOVE(&call->connection->ready, call, ready_link);
}

void call_abort(Call *call, const Error *error) {
        const CallHandler *handler = TAKE_PTR(call->handler);

        call->is_closed = true;
        if (handler)
                handler->on_close(error, call->userdata);

        unmark_ready(call);
        TAILQ_REMOVE(&call->connection->calls, call, link);
        call->connection->n_calls--;
        if (call->connection->windowless == call)
                call->connection->windowless = NULL;
        call_discharge(call);
        session_done(call);
        buffer_done(&call->fields);
        forget_headers(call);
        buffer_done(&call->input);
        buffer_done(&call->output);
        free(call);
}

static void reset(Call *call, uint32_t code) {
        Connection *c = call->connection;

        if (c->gateway)
                gateway_cut(c->gateway);
        else
                (void) nghttp2_submit_rst_stream(c->session, 0, call->stream_id, code);
        connection_wake(c);
}

static void wake_closed(Call *call) {
        call_mark_ready(call);
        connection_wake(call->connection);
}

void call_cut(Call *call) {
        Connection *c = call->connection;

        buffer_done(&call->input);
        buffer_done(&call->output);
        call->has_input = call->input_ended = false;
        if (EXCHANGE(call->is_closed, true))
                return wake_closed(call);

        /* The reset may never leave, so the call does not wait for it. */
        (void) nghttp2_session_set_stream_user_data(c->session, call->stream_id, NULL);
        reset(call, call->close_code = NGHTTP2_ENHANCE_YOUR_CALM);
        call_mark_ready(call);
}

bool call_has_http_error(const Call *call) {
        const char *http = call->headers[HEADER_HTTP_STATUS];

        return http && !streq(http, "200");
}

void call_get_status(Call *call, Error *error) {
        const char *name = call->headers[HEADER_ERROR];

        if (call->headers[HEADER_GRPC_MESSAGE])
                percent_decode(call->headers[HEADER_GRPC_MESSAGE]);
        (void) error_set(error, isempty(name) ? ERROR_STREAM_ERROR : error_from_name(name), "%s",
                         call->headers[HEADER_GRPC_MESSAGE] ?: "The relay refused the call.");
}

/* A missing status is never success. */
static bool call_succeeded(Call *call, Error *error) {
        const char *status = call->headers[HEADER_GRPC_STATUS], *http = call->headers[HEADER_HTTP_STATUS];

        if (call->connection->is_server || !status || call_has_http_error(call)) {
                if (call_has_http_error(call))
                        (void) error_set(error, ERROR_STREAM_ERROR,
                                         "The relay's address answers with HTTP %s.", http);
                else
                        (void) error_set(error, ERROR_STREAM_ERROR, "The stream was cut.");
                return false;
        }
        if (streq(status, "0"))
                return true;

        call_get_status(call, error);
        return false;
}

static void invite_body(Call *call) {
        Connection *c = call->connection;
        _cleanup_buffer_ HeaderList list = {};

        if (call->has_responded || call->input_ended || call->is_closed)
                return;

        connection_wake(c);
        if (c->gateway)
                return gateway_respond(c->gateway, 100, NULL);

        add_header(&list, ":status", "100");
        (void) nghttp2_submit_headers(c->session, 0, call->stream_id, NULL, HEADERS_OF(list), NULL);
}

static void announce(Call *call) {
        _cleanup_buffer_ Buffer received = EXCHANGE(call->fields, (Buffer) {});
        Bytes fields = buffer_bytes(&received);
        Connection *c = call->connection;
        const CallHeaders headers = {
                .path = strempty(fields_find(fields, ":path")),
                .authorization = strempty(fields_find(fields, "authorization")),
                .target = strempty(fields_find(fields, "nfltr-target")),
                .call = strempty(fields_find(fields, "nfltr-call")),
                .method = strempty(fields_find(fields, ":method")),
                .fields = fields,
        };

        const char *subtype = startswith(strempty(fields_find(fields, "content-type")), CONTENT_TYPE);

        /* application/grpc-web is plain HTTP. */
        call->is_plain = c->gateway || !subtype || subtype[0] == '-';
        call->is_head = call->is_plain && streq(headers.method, "HEAD");
        call->awaits_invitation =
                call->is_plain && strcaseeq(strempty(fields_find(fields, "expect")), "100-continue");
        c->n_bodies += call->is_plain && (call->input.size > 0 || !call->input_ended);
        if (!c->handler)
                call_cancel(call);
        else if (!call->is_plain)
                c->handler->on_call(call, &headers, c->userdata);
        else if (c->handler->on_request)
                c->handler->on_request(call, &headers, c->userdata);
        else
                call_finish_with_text(call, 415, "");
}

void call_dispatch(Call *call) {
        unmark_ready(call);

        if (EXCHANGE(call->is_new, false) && !call->is_closed)
                announce(call);

        size_t n_sent = EXCHANGE(call->n_sent, 0);
        if (n_sent > 0 && call->handler && call->handler->on_sent)
                call->handler->on_sent(call, n_sent, call->userdata);

        if (EXCHANGE(call->has_input, false) && call->handler)
                call->handler->on_input(call, call->userdata);
        if (!call->handler)
                buffer_done(&call->input);
        if (call->handler ? !call->holds_credit :
                            call->is_plain && call->connection->tally && !call->connection->gateway)
                call_credit(call, call->n_uncredited);
        call_recount(call, n_sent > 0);

        bool is_session = call->connection->link;

        /* A session lasts until its reader has had all. */
        if (call->is_closed &&
            !(is_session && call->handler && call->n_uncredited > 0 && session_is_whole(call))) {
                Error error;

                call_abort(call,
                           (is_session ? session_succeeded : call_succeeded)(call, &error) ? NULL : &error);
        }
}

static void add_status(HeaderList *list, const Call *call) {
        for (Header h = HEADER_GRPC_STATUS; h <= HEADER_ERROR; h++)
                add_header(list, call_header_names[h], call->headers[h]);
}

static ssize_t read_output(nghttp2_session *session, int32_t stream_id, uint8_t *frame, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *userdata) {
        Call *call = nghttp2_session_get_stream_user_data(session, stream_id);

        if (!call || (call->output.size == 0 && !call->output_ended))
                return NGHTTP2_ERR_DEFERRED;

        size_t n = MIN(room, call->output.size);

        *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
        if (n == call->output.size && call->output_ended) {
                *flags |= NGHTTP2_DATA_FLAG_EOF;
                call->has_sent_end = true;
                if (call->connection->is_server && !call->is_plain) {
                        _cleanup_buffer_ HeaderList trailers = {};

                        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
                        add_status(&trailers, call);
                        (void) nghttp2_submit_trailer(session, stream_id, HEADERS_OF(trailers));
                }
        }
        return (ssize_t) n;
}

static void respond(Call *call) {
        nghttp2_data_provider body = { .read_callback = read_output };
        bool is_status_only = call->output_ended && call->output.size == 0;
        _cleanup_buffer_ HeaderList list = {};

        add_header(&list, ":status", "200");
        add_header(&list, "content-type", CONTENT_TYPE);
        if (is_status_only)
                add_status(&list, call);
        (void) nghttp2_submit_response(call->connection->session, call->stream_id, HEADERS_OF(list),
                                       is_status_only ? NULL : &body);
}

void call_respond(Call *call, unsigned status, const char *const *fields) {
        _cleanup_free_ char *number = xasprintf("%u", status);
        nghttp2_data_provider body = { .read_callback = read_output };
        Connection *c = call->connection;
        _cleanup_buffer_ HeaderList list = {};

        assert(call->is_plain && !call->has_responded);

        call->has_responded = true;
        if (call->is_closed)
                return;

        connection_wake(c);
        if (c->gateway)
                return gateway_respond(c->gateway, status, fields);

        add_header(&list, ":status", number);
        add_headers(&list, fields);
        (void) nghttp2_submit_response(c->session, call->stream_id, HEADERS_OF(list),
                                       call->is_head ? NULL : &body);
}

static void output_changed(Call *call) {
        Connection *c = call->connection;

        if (call->is_closed)
                return;

        assert(!call->is_plain || call->has_responded);

        if (c->is_server && !EXCHANGE(call->has_responded, true))
                respond(call);
        else if (!c->gateway)
                (void) nghttp2_session_resume_data(c->session, call->stream_id);
        connection_wake(c);
        call_recount(call, false);
}

Call *call_request(Connection *c, const char *const *fields, const CallHandler *handler, void *userdata) {
        _cleanup_buffer_ HeaderList list = {};
        Call *call = call_new(c);

        add_headers(&list, fields);
        call_set_handler(call, handler, userdata);
        call->stream_id =
                nghttp2_submit_request(c->session, NULL, HEADERS_OF(list),
                                       &(nghttp2_data_provider) { .read_callback = read_output }, call);
        if (call->stream_id < 0) {
                call->is_closed = true;
                call_mark_ready(call);
        }
        connection_wake(c);
        return call;
}

Call *call_start(Connection *connection, const CallHeaders *headers, const CallHandler *handler,
                 void *userdata) {
        Connection *c = connection_with_room(connection);
        _cleanup_free_ char *authority = format_address(c->address->host, c->address->port);
        /* clang-format off */
        const char *const fields[] = {
                ":method", "POST",
                ":scheme", "https",
                ":authority", authority,
                ":path", headers->path,
                "te", "trailers",
                "content-type", CONTENT_TYPE,
                "authorization", headers->authorization,
                "nfltr-target", headers->target,
                "nfltr-call", headers->call,
                NULL,
        };
        /* clang-format on */

        return call_request(c, fields, handler, userdata);
}

void call_set_handler(Call *call, const CallHandler *handler, void *userdata) {
        call->handler = handler;
        call->userdata = userdata;
}

Buffer *call_input(Call *call) {
        return &call->input;
}

bool call_input_ended(const Call *call) {
        return call->input_ended;
}

bool call_is_body_coming(const Call *call) {
        return !call->input_ended && !(call->awaits_invitation && call->connection->gateway);
}

void call_widen_window(Call *call, size_t size) {
        Connection *c = call->connection;

        /* In HTTP/1.1 the only window is TCP's. */
        if (c->gateway || call->is_closed || call->input_ended)
                return;

        (void) nghttp2_session_set_local_window_size(c->session, 0, call->stream_id, (int32_t) size);
        connection_wake(c);
}

void call_hold_credit(Call *call) {
        call->holds_credit = true;
}

void call_credit(Call *call, size_t n) {
        Connection *c = call->connection;

        assert(n <= call->n_uncredited);

        if (EXCHANGE(call->awaits_invitation, false))
                invite_body(call);
        if (n == 0)
                return;

        call->n_uncredited -= n;
        if (call->is_closed)
                return wake_closed(call);

        if (c->link)
                session_credited(call, n);
        if (!c->gateway)
                (void) nghttp2_session_consume_stream(c->session, call->stream_id, n);
        if (c->is_paused || (!c->gateway && nghttp2_session_want_write(c->session)))
                connection_wake(c);
        call_recount(call, false);
}

void call_send(Call *call, const void *message) {
        frame_pack(&call->output, message);
        output_changed(call);
}

void call_forward(Call *call, Buffer *bytes) {
        buffer_move(&call->output, bytes);
        output_changed(call);
}

void call_write(Call *call, Bytes bytes) {
        buffer_append(&call->output, bytes);
        output_changed(call);
}

size_t call_backlog(const Call *call) {
        return call->output.size;
}

void call_end_output(Call *call) {
        call->output_ended = true;
        output_changed(call);
}

Call *call_finish(Call *call, const Error *error) {
        if (!call)
                return NULL;

        forget_headers(call);
        call->headers[HEADER_GRPC_STATUS] =
                xasprintf("%u", error ? error_info(error->code)->grpc_status : 0);
        if (error) {
                call->headers[HEADER_GRPC_MESSAGE] = percent_encode(error->message);
                call->headers[HEADER_ERROR] = xstrdup(error_name(error->code));
        }

        call->handler = NULL;
        buffer_done(&call->input);
        call_end_output(call);
        return NULL;
}

Call *call_finish_with_text(Call *call, unsigned status, const char *text) {
        _cleanup_free_ char *length = xasprintf("%zu", strlen(text));

        call_respond(call, status,
                     (const char *[]) { "content-type", "text/plain; charset=utf-8", "content-length",
                                        length, "cache-control", "no-store", NULL });
        buffer_append(&call->output, bytes_from_string(text));
        return call_finish(call, NULL);
}

Call *call_release(Call *call) {
        if (!call)
                return NULL;

        int32_t window =
                nghttp2_session_get_stream_remote_window_size(call->connection->session, call->stream_id);
        if (window <= 0 || call->output.size >= (size_t) window)
                return call_cancel(call);

        call->handler = NULL;
        call_end_output(call);
        return NULL;
}

Call *call_reset(Call *call, uint32_t code) {
        call->handler = NULL;
        if (call->is_closed)
                wake_closed(call);
        else
                reset(call, code);
        return NULL;
}

Call *call_cancel(Call *call) {
        return call ? call_reset(call, NGHTTP2_CANCEL) : NULL;
}
