/* What visitors and shared servers send. A byte chooses the parser, and another the size of the pieces. */

#include "fuzz.h"
#include "net/fields.h"
#include "relay/client-hello.h"
#include "relay/share-http.h"

static const Site site = { (char *) "public.test", (char *) "localhost:1", true, true };

static void begin(Translation *t, const char *method, const char *path, Bytes lines, Buffer *out) {
        _cleanup_buffer_ Buffer fields = {};

        fields_add(&fields, bytes_from_string(":method"), bytes_from_string(method));
        fields_add(&fields, bytes_from_string(":path"), bytes_from_string(path));
        while (lines.size > 0) {
                _cleanup_free_ char *name = fuzz_line(&lines), *value = fuzz_line(&lines);

                fields_add(&fields, bytes_from_string(name), bytes_from_string(value));
        }
        if (translation_begin(t, &site, buffer_bytes(&fields), "192.0.2.1", false, out) < 0)
                assert(out->size == 0);
}

static size_t count(const char *text, const char *part) {
        size_t n = 0;

        while ((text = strcasestr(text, part)) && text++)
                n++;
        return n;
}

/* Whatever the visitor sends, the server gets one head, and the relay's word on where it came from. */
static void try_request(Bytes input) {
        _cleanup_free_ char *method = fuzz_line(&input), *path = fuzz_line(&input);
        _cleanup_(translation_done) Translation t;
        _cleanup_buffer_ Buffer head = {};

        begin(&t, method, path, input, &head);

        const char *text = buffer_string(&head);

        assert(head.size == 0 ||
               (strstr(text, "\r\n\r\n") == text + head.size - 4 &&
                count(text, "\r") == count(text, "\r\n") && count(text, "\nhost:") == 1 &&
                count(text, "\nx-forwarded-for:") == 1 && count(text, "\ncontent-length:") <= 1 &&
                count(text, "\ntransfer-encoding:") == 0 && count(text, "\nauthorization:") == 0));
}

static void try_answer(Bytes input, size_t piece_size) {
        _cleanup_buffer_ Buffer head = {}, body = {}, piece = {};
        _cleanup_(translation_done) Translation t;
        int r = 0;

        begin(&t, "GET", "/", bytes_from_string("connection\nupgrade\nupgrade\nwebsocket\n"), &head);
        do {
                buffer_append(&piece, bytes_head(input, piece_size));
                input = bytes_skip(input, piece.size);
                r = translate_answer(&t, &piece, input.size == 0, &body);
                assert(piece.size == 0 && (t.status > 0 || body.size == 0));
        } while (r >= 0 && input.size > 0);

        assert(t.is_whole == (r >= 0));

        Bytes fields = BYTES(t.fields.memory, t.fields.size);
        const char *length = t.status > 0 ? fields_find(fields, "content-length") : NULL;

        assert(!t.is_whole || !length || t.status == 304 || strtoull(length, NULL, 10) == body.size);
        if (t.status > 0)
                FIELDS_FOREACH(name, value, fields)
                        assert(!strpbrk(name, "\r\n: ") && !strpbrk(value, "\r\n") &&
                               !(streq(name, "set-cookie") && strcasestr(value, ";domain=")));
}

static void try_names(Bytes input) {
        static SSL_CTX *context;
        _cleanup_free_ char *text = fuzz_string(input);
        char host[HOST_SIZE], again[HOST_SIZE];
        AddressRange range;

        context = context ?: client_hello_context_new();
        (void) client_hello_read(context, input, host);
        assert(strlen(host) < HOST_SIZE);

        (void) share_host_parse(text, host);
        if (share_domain_parse(text, host) >= 0)
                assert(share_domain_parse(host, again) >= 0 && streq(host, again));
        if (address_range_parse(text, &range) >= 0)
                assert(range.n_bits <= 128);
}

void fuzz(Bytes input) {
        if (input.size < 2)
                return;

        if (input.data[0] == 'q')
                try_request(bytes_skip(input, 2));
        else if (input.data[0] == 'a')
                try_answer(bytes_skip(input, 2), input.data[1] + 1);
        else
                try_names(bytes_skip(input, 2));
}

static void add_hello(void) {
        RelayAddress address = { "0123456789abcdef0123456789abcdef.tls.a.test", .is_pinned = true };
        SSL *ssl = tls_client_new(&address);
        BIO *out = BIO_new(BIO_s_mem());
        char *hello;

        (void) BIO_puts(out, "n ");
        SSL_set_bio(ssl, BIO_new(BIO_s_mem()), out);
        (void) SSL_connect(ssl);

        long size = BIO_get_mem_data(out, &hello);

        fuzz_add_seed(BYTES(hello, size));
        SSL_free(ssl);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("q POST\n/a?b\ncookie\na=1\ncookie\nb=2\ncontent-length\n3\nconnection\nx, y\nx\n1\n"
                      "x_forwarded_for\n1\nauthorization\nBasic a\ntransfer-encoding\nchunked\n");
        fuzz_add_text("a\3HTTP/1.1 103 Hints\r\nA:\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi");
        fuzz_add_text(
                "a HTTP/1.1 302 Found\r\nLocation: http://localhost:1/\r\nSet-Cookie: a=b;Domain=c; d\r\n"
                "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n");
        fuzz_add_text("a HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nraw");
        fuzz_add_text("a HTTP/1.0 200 OK\r\n\r\nuntil the end");
        fuzz_add_text("n 2001:db8::/33");
        fuzz_add_text("n *.Share.example.org.");
        fuzz_add_text("n 0123456789abcdef0123456789ABCDEF.a.test.:443");
        add_hello();
}
