/* `blob list` and `blob delete`, and what `blob put` and `blob get` share. */

#include "nfltrctl/api-blob.h"
#include "base/parse.h"
#include "base/text.h"
#include "net/proto-json.h"
#include "nfltrctl/table.h"

#define DRAW_INTERVAL (250 * USEC_PER_MSEC)
#define PAUSE_MIN (50 * USEC_PER_MSEC)
#define PAUSE_MAX (2 * USEC_PER_SEC)
#define RETRY_TIMEOUT (2 * USEC_PER_MINUTE)

int blob_name_parse(const char *typed, char ret[static KEY_HEX_SIZE], Error *error) {
        _cleanup_free_ char *name = text_trimmed(typed);
        Key hash;

        if (hex_decode(startswith(name, "sha256:") ?: name, hash.bytes, KEY_SIZE) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A blob's name is its SHA-256 in 64 hexadecimal digits. `nfltrctl blob "
                                 "list` shows them.");

        hex_encode(KEY_BYTES(hash), ret);
        return 0;
}

static char *format_size(uint64_t size) {
        static const char *const units[] = { "KiB", "MiB", "GiB", "TiB" };
        double number = (double) size / KIB;
        size_t unit = 0;

        for (; number >= KIB && unit + 1 < ELEMENTSOF(units); unit++)
                number /= KIB;
        return size < KIB ? xasprintf("%u B", (unsigned) size) : xasprintf("%.1f %s", number, units[unit]);
}

void progress_advance(Progress *p, uint64_t n_done) {
        if (n_done > p->n_done || p->advanced_at == 0) {
                p->advanced_at = steady_now();
                p->pause = 0;
        }
        p->n_done = n_done;
}

void progress_draw(Progress *p, uint64_t n_shown) {
        usec_t now = steady_now();

        p->drawn_at = p->drawn_at ?: now;
        if (now - p->drawn_at < DRAW_INTERVAL)
                return;

        _cleanup_free_ char *shown = format_size(n_shown), *size = format_size(p->size);

        p->drawn_at = now;
        p->is_shown = terminal_is_capable(stderr);
        if (p->is_shown)
                fprintf(stderr, "\r%s of %s\033[K", shown, size);
}

void progress_done(Progress *p) {
        if (EXCHANGE(p->is_shown, false))
                fputs("\r\033[K", stderr);
}

bool progress_retry(Progress *p, const Error *error) {
        if (error->code == ERROR_TOO_MANY_REQUESTS)
                progress_advance(p, p->n_done);
        if (!(error_info(error->code)->flags & RETRYABLE) || error->code == ERROR_STORAGE_FULL ||
            p->advanced_at == 0 || steady_now() - p->advanced_at > RETRY_TIMEOUT)
                return false;

        progress_done(p);
        if (p->pause == 0)
                print_note("%s Resuming.", error->message);
        p->pause = MIN(MAX(2 * p->pause, PAUSE_MIN), PAUSE_MAX);
        (void) usleep(p->pause);
        return true;
}

int api_blob_delete(const Cli *cli, RelayAccess *relay, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        Blob__Name request = BLOB__NAME__INIT;
        char name[KEY_HEX_SIZE];
        int r;

        request.sha256 = name;
        if ((r = blob_name_parse(*cli->operands, name, error)) < 0 ||
            (r = relay_call(relay, BLOB_METHOD("Delete"), &request, 0, &blob__empty__descriptor, NULL,
                            error)) < 0)
                return r;

        if (cli->json)
                print_json(result);
        return 0;
}

static void add_row(Table *table, const Blob__Blob *blob) {
        _cleanup_free_ char *size = format_size(blob->size), *held = format_size(blob->held),
                            *left = format_duration(
                                    usec_until(blob->expires_at * USEC_PER_SEC, clock_now(CLOCK_REALTIME)));

        table_add(table, (const char *[]) { blob->sha256, size, left, blob->complete ? NULL : held });
}

int api_blob_list(const Cli *cli, RelayAccess *relay, Error *error) {
        static const Column columns[] = { { "SHA256" },
                                          { "SIZE", .is_number = true },
                                          { "EXPIRES", .dispensability = 1 },
                                          { "UNFINISHED AT", .is_number = true, .is_optional = true },
                                          {} };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = json_new_object();
        Json *list = json_set(result, "blobs", json_new_array());
        _cleanup_proto_ Blob__ListResponse *page = NULL;
        Blob__ListRequest request = BLOB__LIST_REQUEST__INIT;
        char after[KEY_HEX_SIZE] = "";

        request.after = after;
        do {
                page = proto_free(page);
                int r = relay_call(relay, BLOB_METHOD("List"), &request, 0, &blob__list_response__descriptor,
                                   &page, error);
                if (r < 0)
                        return r;

                for (size_t i = 0; i < page->n_blobs; i++) {
                        json_append(list, proto_to_json(page->blobs[i]));
                        add_row(&table, page->blobs[i]);
                        STRING_COPY(after, page->blobs[i]->sha256);
                }
        } while (page->has_more && page->n_blobs > 0);

        _cleanup_free_ char *used = format_size(page->used_bytes), *quota = format_size(page->quota_bytes);

        json_set_unsigned(result, "used_bytes", page->used_bytes);
        json_set_unsigned(result, "quota_bytes", page->quota_bytes);
        if (cli->json)
                print_json(result);
        else if (json_length(list) == 0)
                print_note("The account has no blobs. `nfltrctl blob put FILE` stores one.");
        else {
                table_draw(&table, terminal_width(stdout), pen_stdout);
                (void) fflush(stdout);
                print_note("%s of %s are in use.", used, quota);
        }
        return 0;
}
