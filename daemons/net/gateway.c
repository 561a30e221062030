#include <ctype.h>
#include <http_parser.h>

#include "base/parse.h"
#include "net/grpc-private.h"

/* Of a request's head, of the line that starts a chunk, and of the trailers. */
#define LINES_SIZE_MAX (16 * KIB)
/* A backlog that is smaller is copied, so that it shares a TLS record with what goes before it. */
#define COPY_SIZE_MAX (16 * KIB)

/* One request and its answer. */
typedef struct Transaction {
        http_parser parser;
        /* As in a Call, which takes them at the end of the head. */
        Buffer fields;
        size_t n_line_bytes, n_codings;
        /* Of the body, or of its current chunk. */
        uint64_t n_body_left;
        bool is_in_chunk, has_head, has_request, may_be_followed, is_upgraded;

        Call *call;
        enum {
                NO_BODY,
                BY_LENGTH,
                BY_CHUNKS,
                BY_CLOSING,
        } framing;
        uint64_t n_answer_left;
} Transaction;

struct Gateway {
        Connection *connection;
        GatewayState state;
        /* Part of a line, or requests that wait for their turn. */
        Buffer unread;
        Transaction now;
};

static void begin_transaction(Gateway *g) {
        g->now = (Transaction) {};
        http_parser_init(&g->now.parser, HTTP_REQUEST);
        g->now.parser.data = g;
}

static void close_call(Gateway *g, GatewayState state) {
        Call *call = TAKE_PTR(g->now.call);

        g->state = state;
        if (call) {
                call->is_closed = true;
                call_mark_ready(call);
        }
}

void gateway_cut(Gateway *g) {
        close_call(g, GATEWAY_CUT);
}

static void put_status(Gateway *g, unsigned status) {
        buffer_printf(&g->connection->unsent, "HTTP/1.1 %u %s\r\n", status, http_status_str(status));
}

static void refuse(Gateway *g, enum http_status status) {
        if (g->now.call && g->now.call->has_responded)
                return gateway_cut(g);

        put_status(g, status);
        buffer_printf(&g->connection->unsent, "connection: close\r\ncontent-length: 0\r\n\r\n");
        close_call(g, GATEWAY_ANSWERED_EARLY);
}

static int on_target(http_parser *parser, const char *text, size_t size) {
        Transaction *t = &((Gateway *) parser->data)->now;
        struct http_parser_url url = {};

        /* The parser would take any letters for the protocol's name. */
        if (!startswith(text + size, " HTTP/"))
                return -1;

        /* A proxy may send the whole URL. */
        if (text[0] != '/') {
                if (http_parser_parse_url(text, size, false, &url) != 0 || !(url.field_set & (1 << UF_PATH)))
                        return -1;
                text += url.field_data[UF_PATH].off;
                size -= url.field_data[UF_PATH].off;
        }

        fields_add(&t->fields, bytes_from_string(":method"),
                   bytes_from_string(http_method_str(parser->method)));
        fields_add(&t->fields, bytes_from_string(":path"), BYTES(text, size));
        return text[0] == '/' && nghttp2_check_path((const uint8_t *) text, size) ? 0 : -1;
}

/* The parser gets whole lines, so a name comes in one piece, and its value is the rest of the line. */
static int on_name(http_parser *parser, const char *text, size_t size) {
        Transaction *t = &((Gateway *) parser->data)->now;
        _cleanup_free_ char *name = xstrndup(text, size);
        const char *colon = text + size, *end = rawmemchr(text, '\r');

        if (colon >= end || *colon != ':')
                return -1;

        Bytes value = BYTES(colon + 1, end - colon - 1);

        while (value.size > 0 && isblank(value.data[0]))
                value = bytes_skip(value, 1);
        while (value.size > 0 && isblank(value.data[value.size - 1]))
                value.size--;
        for (char *p = name; *p; p++)
                *p = (char) tolower((uint8_t) *p);

        if (!nghttp2_check_header_name((const uint8_t *) name, size) ||
            !nghttp2_check_header_value(value.data, value.size))
                return -1;

        t->n_codings += streq(name, "transfer-encoding");
        if (!t->has_head)
                fields_add(&t->fields, bytes_from_string(name), value);
        return 0;
}

static bool is_old(const Transaction *t) {
        return t->parser.http_minor == 0;
}

/* A proxy in front of the relay must not be able to see the body's end elsewhere. */
static bool has_clear_length(const Transaction *t) {
        const char *coding = fields_find(buffer_bytes(&t->fields), "transfer-encoding");
        bool is_chunked = t->parser.flags & F_CHUNKED, has_length = t->parser.flags & F_CONTENTLENGTH;

        if (has_length != !!fields_find(buffer_bytes(&t->fields), "content-length"))
                return false;
        if (!coding)
                return !is_chunked;
        return is_chunked && t->n_codings == 1 && strcaseeq(coding, "chunked") && !has_length && !is_old(t);
}

static int on_head_read(http_parser *parser) {
        Gateway *g = parser->data;
        Transaction *t = &g->now;

        if (parser->http_major != 1 || parser->method == HTTP_CONNECT || !has_clear_length(t))
                return -1;

        t->has_head = true;
        t->n_line_bytes = 0;
        t->n_body_left = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
        t->may_be_followed = !is_old(t) && http_should_keep_alive(parser);

        t->call = call_new(g->connection);
        t->call->fields = EXCHANGE(t->fields, (Buffer) {});
        t->call->is_new = true;
        g->connection->last_heard = steady_now();
        call_mark_ready(t->call);
        return 0;
}

static int on_chunk(http_parser *parser) {
        Transaction *t = &((Gateway *) parser->data)->now;

        t->n_body_left = parser->content_length;
        t->is_in_chunk = t->n_body_left > 0;
        t->n_line_bytes = 0;
        return 0;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
        Transaction *t = &((Gateway *) parser->data)->now;

        t->n_body_left -= size;
        call_receive(t->call, BYTES(data, size));
        return 0;
}

static int on_request_read(http_parser *parser) {
        Transaction *t = &((Gateway *) parser->data)->now;

        t->has_request = t->call->input_ended = t->call->has_input = true;
        call_mark_ready(t->call);
        return 0;
}

/* The parser would take a lone CR or LF, a folded header, and any two bytes after a chunk. */
static bool is_strict(Transaction *t, Bytes line) {
        return line.size >= 2 && memchr(line.data, '\r', line.size) == line.data + line.size - 2 &&
               !memchr(line.data, '\0', line.size) && !isblank(line.data[0]) &&
               (!EXCHANGE(t->is_in_chunk, false) || line.size == 2);
}

/* Parses a line or a piece of the body. Returns its size, or 0 to wait. */
static size_t parse_next(Gateway *g, Bytes input) {
        static const http_parser_settings settings = { .on_url = on_target,
                                                       .on_header_field = on_name,
                                                       .on_headers_complete = on_head_read,
                                                       .on_chunk_header = on_chunk,
                                                       .on_body = on_body,
                                                       .on_message_complete = on_request_read };
        Transaction *t = &g->now;
        bool is_line = t->n_body_left == 0;
        size_t room = is_line ? LINES_SIZE_MAX - t->n_line_bytes : MIN(t->n_body_left, input.size);

        input = bytes_head(input, room);
        if (is_line) {
                const uint8_t *end = memchr(input.data, '\n', input.size);

                if (!end && input.size == room)
                        refuse(g, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
                if (!end)
                        return 0;
                input.size = end + 1 - input.data;
                t->n_line_bytes += input.size;
        }

        if ((is_line && !is_strict(t, input)) ||
            http_parser_execute(&t->parser, &settings, (const char *) input.data, input.size) !=
                    input.size ||
            HTTP_PARSER_ERRNO(&t->parser) != HPE_OK)
                refuse(g, HTTP_STATUS_BAD_REQUEST);
        return input.size;
}

/* Returns how much of @input it has taken. */
static size_t parse(Gateway *g, Bytes input) {
        size_t at = 0, n;

        if (g->state == GATEWAY_OPEN && g->now.is_upgraded && input.size > 0) {
                call_receive(g->now.call, input);
                return input.size;
        }

        while (g->state == GATEWAY_OPEN && !g->now.has_request && at < input.size &&
               (n = parse_next(g, bytes_skip(input, at))) > 0)
                at += n;
        return at;
}

static void parse_unread(Gateway *g) {
        buffer_consume(&g->unread, parse(g, buffer_bytes(&g->unread)));
}

bool gateway_wants_input(const Gateway *g) {
        return g->state == GATEWAY_OPEN && g->unread.size < LINES_SIZE_MAX &&
               (!g->now.call || g->now.has_request || g->now.call->n_uncredited < STREAM_WINDOW);
}

void gateway_receive(Gateway *g, Bytes input) {
        if (g->unread.size == 0)
                return buffer_append(&g->unread, bytes_skip(input, parse(g, input)));

        buffer_append(&g->unread, input);
        parse_unread(g);
}

static void upgrade(Gateway *g) {
        Transaction *t = &g->now;

        buffer_printf(&g->connection->unsent, "connection: Upgrade\r\n\r\n");
        t->framing = BY_CLOSING;
        t->is_upgraded = true;
        t->has_request = t->may_be_followed = t->call->input_ended = false;
        parse_unread(g);
}

void gateway_respond(Gateway *g, unsigned status, const char *const *fields) {
        Buffer *out = &g->connection->unsent;
        Transaction *t = &g->now;

        if (status == HTTP_STATUS_CONTINUE) {
                if (!is_old(t))
                        buffer_printf(out, "HTTP/1.1 100 Continue\r\n\r\n");
                return;
        }

        put_status(g, status);
        t->framing = is_old(t) ? BY_CLOSING : BY_CHUNKS;
        for (; *fields; fields += 2) {
                if (!fields[1])
                        continue;
                buffer_printf(out, "%s: %.*s\r\n", fields[0], (int) strcspn(fields[1], "\r\n"), fields[1]);
                if (streq(fields[0], "content-length") &&
                    parse_unsigned(fields[1], 0, UINT64_MAX, &t->n_answer_left) >= 0)
                        t->framing = BY_LENGTH;
        }
        if (status == HTTP_STATUS_SWITCHING_PROTOCOLS)
                return upgrade(g);
        if (t->call->is_head || status == HTTP_STATUS_NO_CONTENT || status == HTTP_STATUS_NOT_MODIFIED)
                t->framing = NO_BODY;

        /* A stranger's time would run out in the middle of a later request. */
        t->may_be_followed &= t->has_request && g->connection->tally;
        buffer_printf(out, "%s%s\r\n", t->framing == BY_CHUNKS ? "transfer-encoding: chunked\r\n" : "",
                      t->may_be_followed ? "" : "connection: close\r\n");
}

static void send_backlog(Transaction *t, Buffer *out) {
        Buffer *backlog = &t->call->output;

        t->call->n_sent += backlog->size;
        t->n_answer_left -= t->framing == BY_LENGTH ? backlog->size : 0;
        if (t->framing == BY_CHUNKS) {
                buffer_printf(out, "%zx\r\n", backlog->size);
                buffer_append(out, buffer_bytes(backlog));
                buffer_printf(out, "\r\n");
        } else if (t->framing != NO_BODY && out->size == 0)
                *backlog = EXCHANGE(*out, *backlog);
        else if (t->framing != NO_BODY)
                buffer_append(out, buffer_bytes(backlog));

        buffer_done(backlog);
        call_mark_ready(t->call);
}

void gateway_send(Gateway *g) {
        Buffer *out = &g->connection->unsent;
        Transaction *t = &g->now;
        Call *call = t->call;

        if (!call || !call->has_responded || (out->size > 0 && call->output.size > COPY_SIZE_MAX))
                return;
        if (t->framing == BY_LENGTH && (call->output.size > t->n_answer_left ||
                                        (call->output_ended && call->output.size < t->n_answer_left)))
                return gateway_cut(g);

        if (call->output.size > 0)
                send_backlog(t, out);
        if (!call->output_ended && !call->is_head)
                return;

        if (t->framing == BY_CHUNKS)
                buffer_printf(out, "0\r\n\r\n");
        if (!t->may_be_followed)
                return close_call(g, t->has_request && g->unread.size == 0 ? GATEWAY_ANSWERED :
                                                                             GATEWAY_ANSWERED_EARLY);

        close_call(g, GATEWAY_OPEN);
        g->connection->last_heard = steady_now();
        begin_transaction(g);
        parse_unread(g);
}

GatewayState gateway_state(const Gateway *g) {
        return g->state;
}

bool gateway_answers_by_closing(const Gateway *g) {
        return g->now.framing == BY_CLOSING && !g->now.is_upgraded;
}

Gateway *gateway_new(Connection *c) {
        Gateway *g = new0(Gateway, 1);

        g->connection = c;
        begin_transaction(g);
        return g;
}

Gateway *gateway_free(Gateway *g) {
        if (!g)
                return NULL;

        buffer_done(&g->unread);
        buffer_done(&g->now.fields);
        return mfree(g);
}
