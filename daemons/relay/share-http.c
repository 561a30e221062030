#include <ctype.h>
#include <inttypes.h>
#include <nghttp2/nghttp2.h>

#include "base/parse.h"
#include "base/text.h"
#include "net/fields.h"
#include "relay/share-http.h"

/* on_headers_complete's way to say that no body follows. */
#define SKIP_BODY 1
/* Every header is looked for in it. */
#define CONNECTION_SIZE_MAX 128
/* What each header counts beside its text, as in HTTP/2. */
#define FIELD_OVERHEAD 32

static const char hop_by_hop[] = "connection,content-length,keep-alive,proxy-authenticate,"
                                 "proxy-authorization,proxy-connection,te,trailer,transfer-encoding,upgrade";
/* The relay writes or answers these itself. CGI makes HTTP_PROXY of the last. */
static const char not_from_visitors[] = "cookie,expect,forwarded,host,http2-settings,x-real-ip,proxy";

static bool list_has(const char *list, const char *word) {
        size_t size = strlen(word);

        for (const char *p = strempty(list); *(p += strspn(p, ", \t")); p += strcspn(p, ", \t"))
                if (strcspn(p, ", \t") == size && strncasecmp(p, word, size) == 0)
                        return true;
        return false;
}

static bool has_long_connection(Bytes fields) {
        return strlen(strempty(fields_find(fields, "connection"))) > CONNECTION_SIZE_MAX;
}

static bool is_field(const char *name, const char *value) {
        return name[0] != ':' && nghttp2_check_header_name((const uint8_t *) name, strlen(name)) &&
               nghttp2_check_header_value((const uint8_t *) value, strlen(value));
}

static bool reaches_server(const Site *site, const char *name) {
        /* CGI and its heirs make the same variable of a-b, a_b and a.b. */
        _cleanup_free_ char *dashed = xstrdup(name);

        for (char *p = dashed; *p; p++)
                if (!isalnum((uint8_t) *p))
                        *p = '-';
        return !list_has(hop_by_hop, dashed) && !list_has(not_from_visitors, dashed) &&
               !startswith(dashed, "x-forwarded-") && !(site->is_guarded && streq(name, "authorization"));
}

static void put_fields(const Site *site, Bytes fields, Buffer *out) {
        const char *connection = fields_find(fields, "connection");
        _cleanup_buffer_ Buffer cookies = {};

        FIELDS_FOREACH(name, value, fields) {
                if (!is_field(name, value) || list_has(connection, name))
                        continue;
                /* HTTP/2 may send each by itself. */
                if (streq(name, "cookie"))
                        buffer_printf(&cookies, "%s%s", cookies.size > 0 ? "; " : "", value);
                else if (reaches_server(site, name))
                        buffer_printf(out, "%s: %s\r\n", name, value);
        }
        if (cookies.size > 0)
                buffer_printf(out, "cookie: %s\r\n", buffer_string(&cookies));
}

static void expect_head(Translation *t) {
        http_parser_init(&t->parser, HTTP_RESPONSE);
        t->parser.data = t;
        buffer_done(&t->received);
}

int translation_begin(Translation *t, const Site *site, Bytes fields, const char *address, bool has_body,
                      Buffer *out) {
        const char *method = strempty(fields_find(fields, ":method")),
                   *path = strempty(fields_find(fields, ":path")),
                   *length = fields_find(fields, "content-length");

        *t = (Translation) {
                .site = site,
                .is_head = streq(method, "HEAD"),
                .is_chunked = has_body && !length,
                /* Any other protocol, such as h2c, could carry requests that the relay has not seen. */
                .wants_websocket = !has_body && streq(method, "GET") &&
                                   list_has(fields_find(fields, "connection"), "upgrade") &&
                                   list_has(fields_find(fields, "upgrade"), "websocket"),
        };
        expect_head(t);

        if (!nghttp2_check_method((const uint8_t *) method, strlen(method)) || streq(method, "CONNECT") ||
            has_long_connection(fields) || path[0] != '/' ||
            !nghttp2_check_path((const uint8_t *) path, strlen(path)) ||
            (length && parse_unsigned(length, 0, INT64_MAX, &t->n_request_left) < 0))
                return -EBADMSG;

        buffer_printf(out, "%s %s HTTP/1.1\r\nhost: %s\r\n", method, path, site->local_host);
        put_fields(site, fields, out);
        if (t->is_chunked)
                buffer_printf(out, "transfer-encoding: chunked\r\n");
        else if (length || list_has("POST,PUT,PATCH", method))
                buffer_printf(out, "content-length: %" PRIu64 "\r\n", t->n_request_left);
        buffer_printf(out,
                      "x-forwarded-for: %s\r\nx-forwarded-host: %s\r\nx-forwarded-proto: https\r\n"
                      "connection: %s\r\n\r\n",
                      address, site->public_host,
                      t->wants_websocket ? "Upgrade\r\nupgrade: websocket" : "close");
        return 0;
}

void translation_done(Translation *t) {
        buffer_done(&t->name);
        buffer_done(&t->value);
        buffer_done(&t->received);
        buffer_done(&t->fields);
}

size_t translation_size(const Translation *t) {
        return t->name.capacity + t->value.capacity + t->received.capacity;
}

int translate_request_body(Translation *t, Buffer *piece, bool is_last) {
        if (t->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
                return 0;

        if (!t->is_chunked) {
                if (piece->size > t->n_request_left || (is_last && piece->size < t->n_request_left))
                        return -EBADMSG;
                t->n_request_left -= piece->size;
                return 0;
        }

        _cleanup_buffer_ Buffer bare = EXCHANGE(*piece, (Buffer) {});

        if (bare.size > 0) {
                buffer_printf(piece, "%zx\r\n", bare.size);
                buffer_append(piece, buffer_bytes(&bare));
                buffer_printf(piece, "\r\n");
        }
        if (is_last)
                buffer_printf(piece, "0\r\n\r\n");
        return 0;
}

static void add_field(Translation *t, const char *name, const char *value) {
        fields_add(&t->fields, bytes_from_string(name), bytes_from_string(value));
}

/* With a Domain, it would go to other shares and to the relay too. */
static char *confine_cookie(const char *cookie) {
        const char *p = strchrnul(cookie, ';');
        Buffer out = {};

        buffer_append(&out, BYTES(cookie, p - cookie));
        for (const char *end; *p; p = end) {
                Bytes name = text_trim(BYTES(p + 1, strcspn(p + 1, "=;")));

                end = strchrnul(p + 1, ';');
                if (name.size != strlen("domain") ||
                    strncasecmp((const char *) name.data, "domain", name.size) != 0)
                        buffer_append(&out, BYTES(p, end - p));
        }
        return buffer_take_string(&out);
}

/* A server knows neither its public name nor that visitors use TLS. */
static char *make_public(const Site *site, const char *url) {
        const char *authority = startswith(url, "http://") ?: startswith(url, "https://");
        const char *rest = authority ? startswith(authority, site->local_host) : NULL;

        return rest && strchr("/?#", *rest) ? xasprintf("https://%s%s", site->public_host, rest) :
                                              xstrdup(url);
}

static void choose_fields(Translation *t) {
        Bytes received = buffer_bytes(&t->received);
        const char *connection = fields_find(received, "connection");

        FIELDS_FOREACH(name, value, received) {
                if (list_has(hop_by_hop, name) || list_has(connection, name) || streq(name, "alt-svc") ||
                    (t->site->is_under_page && streq(name, "permissions-policy")))
                        continue;

                _cleanup_free_ char *changed = streq(name, "set-cookie") ? confine_cookie(value) :
                                               streq(name, "location")   ? make_public(t->site, value) :
                                                                           NULL;
                add_field(t, name, changed ?: value);
        }

        if ((t->parser.flags & F_CONTENTLENGTH) && t->status >= 200 && t->status != HTTP_STATUS_NO_CONTENT) {
                _cleanup_free_ char *length = xasprintf("%" PRIu64, t->parser.content_length);

                add_field(t, "content-length", length);
        }
        if (t->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
                add_field(t, "upgrade", "websocket");
        /* The name is a secret, which browsers would tell every site that a page links to. */
        if (!fields_find(received, "referrer-policy"))
                add_field(t, "referrer-policy", "same-origin");
        if (t->site->is_under_page)
                add_field(t, "permissions-policy",
                          "publickey-credentials-create=(), publickey-credentials-get=()");
}

static int end_field(Translation *t) {
        if (!EXCHANGE(t->is_in_value, false))
                return 0;

        Bytes value = text_trim(buffer_bytes(&t->value));
        Bytes name = buffer_bytes(&t->name);
        bool is_valid = nghttp2_check_header_name(name.data, name.size) && name.data[0] != ':' &&
                        nghttp2_check_header_value(value.data, value.size);

        t->n_head_bytes += FIELD_OVERHEAD;
        if (is_valid)
                fields_add(&t->received, name, value);
        buffer_done(&t->name);
        buffer_done(&t->value);
        return is_valid ? 0 : -1;
}

/* This and the next leave trailers out. */
static int on_name(http_parser *parser, const char *text, size_t size) {
        Translation *t = parser->data;

        if (t->status > 0)
                return 0;
        if (end_field(t) < 0 || (t->n_head_bytes += size) > ANSWER_HEAD_SIZE_MAX)
                return -1;

        uint8_t *lower = buffer_reserve(&t->name, size + 1);

        for (size_t i = 0; i < size; i++)
                lower[i] = tolower((uint8_t) text[i]);
        t->name.size += size;
        return 0;
}

static int on_value(http_parser *parser, const char *text, size_t size) {
        Translation *t = parser->data;

        if (t->status > 0)
                return 0;
        if ((t->n_head_bytes += size) > ANSWER_HEAD_SIZE_MAX)
                return -1;

        t->is_in_value = true;
        buffer_append(&t->value, BYTES(text, size));
        return 0;
}

/* The visitor would get a body in a coding that nothing names. */
static bool has_other_coding(const Translation *t) {
        size_t n_codings = 0;

        FIELDS_FOREACH(name, value, buffer_bytes(&t->received))
                if (streq(name, "transfer-encoding") && (!strcaseeq(value, "chunked") || ++n_codings > 1))
                        return true;
        return false;
}

static int on_head(http_parser *parser) {
        Translation *t = parser->data;
        unsigned status = parser->status_code;
        bool is_switching = status == HTTP_STATUS_SWITCHING_PROTOCOLS;

        if (end_field(t) < 0 || parser->http_major != 1 || status < 100 || has_other_coding(t) ||
            has_long_connection(buffer_bytes(&t->received)) || (is_switching && !t->wants_websocket))
                return -1;
        if (status < 200 && !is_switching)
                return SKIP_BODY;

        t->status = status;
        choose_fields(t);
        buffer_done(&t->received);
        return t->is_head || is_switching || status == HTTP_STATUS_NO_CONTENT ||
                               status == HTTP_STATUS_NOT_MODIFIED ?
                       SKIP_BODY :
                       0;
}

/* Most of a large body fills its input, and is not copied. */
static void take_body(Translation *t, Bytes data) {
        if (t->body->size == 0 && data.size == t->input->size)
                *t->input = EXCHANGE(*t->body, *t->input);
        else
                buffer_append(t->body, data);
}

static int on_body(http_parser *parser, const char *data, size_t size) {
        take_body(parser->data, BYTES(data, size));
        return 0;
}

static int on_end(http_parser *parser) {
        Translation *t = parser->data;

        t->is_whole = t->status >= 200;
        http_parser_pause(parser, true);
        return 0;
}

/* Without input, tells the parser of the end. It stops after each answer, final or not. */
static int parse(Translation *t) {
        static const http_parser_settings settings = { .on_header_field = on_name,
                                                       .on_header_value = on_value,
                                                       .on_headers_complete = on_head,
                                                       .on_body = on_body,
                                                       .on_message_complete = on_end };
        Bytes input = buffer_bytes(t->input);
        size_t n = http_parser_execute(&t->parser, &settings, (const char *) input.data, input.size);

        buffer_consume(t->input, MIN(n, t->input->size));
        if (HTTP_PARSER_ERRNO(&t->parser) != HPE_PAUSED)
                return HTTP_PARSER_ERRNO(&t->parser) == HPE_OK ? 0 : -EBADMSG;

        expect_head(t);
        return 0;
}

int translate_answer(Translation *t, Buffer *input, bool is_last, Buffer *body) {
        int r = 0;

        t->input = input;
        t->body = body;
        while (r >= 0 && input->size > 0 && !t->is_whole && t->status != HTTP_STATUS_SWITCHING_PROTOCOLS)
                r = parse(t);

        if (t->status == HTTP_STATUS_SWITCHING_PROTOCOLS) {
                take_body(t, buffer_bytes(input));
                t->is_whole = is_last;
        } else if (r >= 0 && is_last && !t->is_whole)
                r = parse(t) >= 0 && t->is_whole ? 0 : -EPIPE;

        buffer_done(input);
        return r;
}
