#include <http_parser.h>

#include "base/parse.h"
#include "net/crypto.h"
#include "net/gateway.h"

#define HEAD_SIZE_MAX (16 * KIB)

struct Gateway {
        nghttp2_session *server, *client;

        http_parser parser;
        size_t n_read;
        Buffer target;
        /* Names and values in turn, each but the last with a NUL after it. */
        Buffer fields;
        size_t n_strings;

        Buffer answer;
        bool has_request, is_done;
};

static void begin_answer(Gateway *g, unsigned status) {
        buffer_printf(&g->answer, "HTTP/1.1 %u %s\r\nconnection: close\r\n", status,
                      http_status_str(status));
}

static void refuse(Gateway *g, enum http_status status) {
        begin_answer(g, status);
        buffer_printf(&g->answer, "content-length: 0\r\n\r\n");
        g->has_request = g->is_done = true;
}

static int on_target(http_parser *parser, const char *text, size_t size) {
        buffer_append(&((Gateway *) parser->data)->target, BYTES(text, size));
        return 0;
}

static int add_to_fields(Gateway *g, bool is_name, Bytes piece) {
        if (g->n_strings % 2 != is_name && g->n_strings++ > 0)
                buffer_append(&g->fields, BYTES("", 1));
        buffer_append(&g->fields, piece);
        return memchr(piece.data, '\0', piece.size) ? -1 : 0;
}

static int on_name(http_parser *parser, const char *text, size_t size) {
        return add_to_fields(parser->data, true, BYTES(text, size));
}

static int on_value(http_parser *parser, const char *text, size_t size) {
        return add_to_fields(parser->data, false, BYTES(text, size));
}

static nghttp2_nv field(const char *name, const char *value) {
        return (nghttp2_nv){ (uint8_t *) name, (uint8_t *) value, strlen(name), strlen(value) };
}

/* HTTP/2 forbids these, or has a pseudo-header for them. */
static bool is_passed_on(const char *name) {
        static char *const dropped[] = { "connection", "host",    "keep-alive",        "proxy-connection",
                                         "te",         "upgrade", "transfer-encoding", NULL };

        STRV_FOREACH(each, dropped)
                if (strcaseeq(*each, name))
                        return false;
        return true;
}

static void submit(Gateway *g) {
        _cleanup_free_ nghttp2_nv *list = new0(nghttp2_nv, 4 + g->n_strings / 2);
        const char *name = buffer_string(&g->fields);
        size_t n = 0;

        list[n++] = field(":authority", "unnamed");
        list[n++] = field(":method", http_method_str(g->parser.method));
        list[n++] = field(":scheme", "https");
        list[n++] = field(":path", buffer_string(&g->target));
        for (size_t i = 0; i < g->n_strings / 2; i++) {
                const char *value = name + strlen(name) + 1;

                if (is_passed_on(name))
                        list[n++] = field(name, value);
                else if (strcaseeq(name, "host") && !isempty(value))
                        list[0] = field(":authority", value);
                name = value + strlen(value) + 1;
        }

        g->has_request = true;
        if (nghttp2_submit_request(g->client, NULL, list, n, NULL, NULL) < 0)
                refuse(g, HTTP_STATUS_BAD_REQUEST);
}

static int on_head_read(http_parser *parser) {
        if ((parser->flags & F_CHUNKED) || ((parser->flags & F_CONTENTLENGTH) && parser->content_length > 0))
                refuse(parser->data, HTTP_STATUS_PAYLOAD_TOO_LARGE);
        else
                submit(parser->data);

        /* What follows is not read. */
        return -1;
}

/* Moves frames from one session to the other until the answer has @size_max bytes. */
static bool pass_frames(Gateway *g, nghttp2_session *from, nghttp2_session *to, size_t size_max) {
        const uint8_t *frame;
        bool has_moved = false;

        for (ssize_t n;
             !g->is_done && g->answer.size < size_max && (n = nghttp2_session_mem_send(from, &frame)) != 0;
             has_moved = true)
                if (n < 0 || nghttp2_session_mem_recv(to, frame, n) < 0)
                        g->is_done = true;
        return has_moved;
}

void gateway_receive(Gateway *g, Bytes input) {
        static const http_parser_settings settings = { .on_url = on_target,
                                                       .on_header_field = on_name,
                                                       .on_header_value = on_value,
                                                       .on_headers_complete = on_head_read };

        if (g->has_request || input.size == 0)
                return;

        input = bytes_head(input, HEAD_SIZE_MAX - g->n_read);
        g->n_read += http_parser_execute(&g->parser, &settings, (const char *) input.data, input.size);

        if (g->has_request)
                (void) pass_frames(g, g->client, g->server, SIZE_MAX);
        else if (HTTP_PARSER_ERRNO(&g->parser) != HPE_OK)
                refuse(g, HTTP_STATUS_BAD_REQUEST);
        else if (g->n_read == HEAD_SIZE_MAX)
                refuse(g, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
}

void gateway_send(Gateway *g, Buffer *out, size_t size_max) {
        while (g->has_request && out->size < size_max) {
                bool has_moved = pass_frames(g, g->server, g->client, size_max);

                has_moved |= pass_frames(g, g->client, g->server, SIZE_MAX);
                buffer_append(out, buffer_bytes(&g->answer));
                buffer_done(&g->answer);
                if (!has_moved)
                        break;
        }
}

bool gateway_is_done(const Gateway *g) {
        return g->is_done && g->answer.size == 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *userdata) {
        Gateway *g = userdata;
        uint64_t status;

        if (frame->headers.cat != NGHTTP2_HCAT_RESPONSE)
                return 0;

        if (name[0] != ':')
                buffer_printf(&g->answer, "%s: %s\r\n", (const char *) name, (const char *) value);
        else if (parse_unsigned((const char *) value, 100, 999, &status) >= 0)
                begin_answer(g, status);
        return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Gateway *g = userdata;

        if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_RESPONSE)
                buffer_printf(&g->answer, "\r\n");
        else if (frame->hd.type == NGHTTP2_RST_STREAM &&
                 frame->rst_stream.error_code == NGHTTP2_PROTOCOL_ERROR)
                refuse(g, HTTP_STATUS_BAD_REQUEST);
        return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t size, void *userdata) {
        buffer_append(&((Gateway *) userdata)->answer, BYTES(data, size));
        return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code, void *userdata) {
        ((Gateway *) userdata)->is_done = true;
        return 0;
}

Gateway *gateway_new(nghttp2_session *server) {
        nghttp2_session_callbacks *callbacks;
        Gateway *g = new0(Gateway, 1);

        g->server = server;
        http_parser_init(&g->parser, HTTP_REQUEST);
        g->parser.data = g;

        must_succeed(nghttp2_session_callbacks_new(&callbacks) == 0);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
        must_succeed(nghttp2_session_client_new(&g->client, callbacks, g) == 0);
        nghttp2_session_callbacks_del(callbacks);
        must_succeed(nghttp2_submit_settings(g->client, 0, NULL, 0) == 0);
        return g;
}

Gateway *gateway_free(Gateway *g) {
        if (!g)
                return NULL;

        nghttp2_session_del(g->client);
        buffer_done(&g->target);
        buffer_done(&g->fields);
        buffer_done(&g->answer);
        return mfree(g);
}
