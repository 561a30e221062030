#include "relay/page.h"
#include "base/text.h"

#define ROOT "/owner/"
/* A stranger who asks for many files and reads none makes the relay hold this much of each. */
#define PIECE_SIZE KIB

/* No script may turn a string into markup or code, and the page talks only to where it came from. */
static const char policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                             "connect-src 'self'; base-uri 'none'; form-action 'none'; "
                             "frame-ancestors 'none'; require-trusted-types-for 'script'; "
                             "trusted-types 'none'";

static const char permissions[] = "camera=(), microphone=(), geolocation=(), payment=(), usb=(), "
                                  "publickey-credentials-create=(self), publickey-credentials-get=(self)";

static const char *content_type(const PageFile *file) {
        const char *suffix = strrchr(file->name, '.');

        return streq(suffix, ".html") ? "text/html; charset=utf-8" :
               streq(suffix, ".css")  ? "text/css; charset=utf-8" :
               streq(suffix, ".svg")  ? "image/svg+xml" :
                                        "text/javascript; charset=utf-8";
}

static const PageFile *find_file(const char *path) {
        path += strlen(ROOT);

        _cleanup_free_ char *name = xstrndup(path, strcspn(path, "?"));

        for (const PageFile *file = page_files; file->name; file++)
                if (streq(file->name, isempty(name) ? "index.html" : name))
                        return file;
        return NULL;
}

static void end_transfer(Exchange *x) {
        free(x->userdata);
        exchange_answer(x, NULL);
}

static void send_piece(Exchange *x, size_t n_sent) {
        Bytes *rest = x->userdata, piece = bytes_head(*rest, PIECE_SIZE);

        if (call_backlog(x->call) > 0)
                return;

        *rest = bytes_skip(*rest, piece.size);
        call_write(x->call, piece);
        if (rest->size == 0)
                end_transfer(x);
}

static int serve_file(Exchange *x, const void *request, Error *error) {
        const PageFile *file = find_file(x->path);

        if (!file)
                return error_set(error, ERROR_NOT_FOUND, "The page has no such file.");

        _cleanup_free_ char *length = xasprintf("%zu", file->size);
        /* clang-format off */
        const char *fields[] = {
                "content-type", content_type(file),
                "content-length", length,
                /* So the files of two versions never meet. */
                "cache-control", "no-store",
                "content-security-policy", policy,
                "permissions-policy", permissions,
                "cross-origin-embedder-policy", "require-corp",
                "cross-origin-opener-policy", "same-origin",
                "cross-origin-resource-policy", "same-origin",
                "referrer-policy", "no-referrer",
                "x-content-type-options", "nosniff",
                NULL,
        };
        /* clang-format on */
        Bytes *rest = new0(Bytes, 1);

        *rest = BYTES(file->data, file->size);
        x->userdata = rest;
        x->on_sent = send_piece;
        exchange_respond(x, 200, fields);
        exchange_wait(x, USEC_INFINITY, end_transfer);
        send_piece(x, 0);
        return 0;
}

static int serve_redirect(Exchange *x, const void *request, Error *error) {
        exchange_end(x, NULL, NULL, 308, (const char *[]) { "location", ROOT, NULL });
        return 0;
}

const ApiMethod page_methods[] = {
        { NULL, "GET /owner", NULL, ANYONE, serve_redirect, .is_raw = true },
        { NULL, "GET " ROOT, NULL, ANYONE, serve_file, .is_raw = true },
        { NULL, "GET " ROOT "{file}", NULL, ANYONE, serve_file, .is_raw = true },
        {},
};
