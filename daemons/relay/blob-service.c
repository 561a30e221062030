/* nfltr.blob.v1, and the same in plain HTTP. */

#include <inttypes.h>

#include "base/parse.h"
#include "blob.pb-c.h"
#include "net/bulk.h"
#include "relay/blob-headers.h"
#include "relay/blob-service.h"

#define BLOB_METHOD(name) "/nfltr.blob.v1.Blobs/" name
#define MESSAGE_SIZE_MAX (MIB + REQUEST_SIZE_MAX)
/* The usual window allows only 10 MB/s at 50 ms. An account's first few uploads get more. */
#define WIDE_WINDOW (4 * MIB)
#define WIDE_TRANSFERS_MAX 8
#define PAGE_LENGTH 1000
/* A batch, and the record that fills it. */
#define INPUT_ROOM (STREAM_WINDOW + 16 * KIB)

typedef struct Transfer {
        Exchange *exchange;
        usec_t last_moved;

        BlobChange *change;
        /* By gRPC: the data of the messages so far. */
        Buffer data;
        /* What is left in the call's buffer has been counted, and is owed with the rest until it is
         * credited. */
        size_t n_counted, n_owed;

        BlobReader *reader;
        BlobFile file;
        uint64_t start, end;
        bool is_wide, is_range, has_begun;
} Transfer;

static BlobStore *store_of(const Exchange *x) {
        return x->manager->blobs;
}

static Blob__Blob describe(const Exchange *x, const BlobFile *file) {
        Blob__Blob blob = BLOB__BLOB__INIT;

        blob.sha256 = (char *) file->sha256;
        blob.size = file->size;
        blob.held = file->n_held;
        blob.complete = file->is_complete;
        if (blob_file_exists(file))
                blob.expires_at = (file->put_at + x->manager->config.blobs.retention) / USEC_PER_SEC;
        return blob;
}

/* Returns its exchange, which the caller ends. */
static Exchange *transfer_free(Transfer *t) {
        Exchange *x = t->exchange;

        blob_change_abandon(t->change);
        blob_reader_free(t->reader);
        buffer_done(&t->data);
        free(t);
        return x;
}

static void transfer_fail(Transfer *t, const Error *error) {
        exchange_fail(transfer_free(t), error);
}

static bool waits_for_client(const Transfer *t) {
        if (t->change)
                return blob_change_wants_data(t->change);
        return !t->reader || call_backlog(t->exchange->call) > 0;
}

static void on_over(Exchange *x) {
        usec_t timeout = x->manager->config.blobs.stall_timeout;
        Transfer *t = x->userdata;
        Error error;

        if (!x->call)
                return exchange_answer(transfer_free(t), NULL);

        usec_t left = waits_for_client(t) ? usec_until(t->last_moved + timeout, steady_now()) : timeout;
        if (left > 0)
                return exchange_wait(x, left, on_over);

        _cleanup_free_ char *duration = format_duration(timeout);

        /* A status would wait behind the bytes that the client does not read. */
        if (t->has_begun)
                x->call = call_cancel(x->call);
        (void) error_set(&error, ERROR_BLOB_STALLED, "The transfer has moved no bytes for %s. Resume it.",
                         duration);
        transfer_fail(t, &error);
}

static Transfer *transfer_new(Exchange *x) {
        Transfer *t = x->userdata = new0(Transfer, 1);

        *t = (Transfer) { x, steady_now() };
        exchange_wait(x, x->manager->config.blobs.stall_timeout, on_over);
        return t;
}

/* Ends the transfer if it may not go ahead. */
static bool admit(Transfer *t) {
        Exchange *x = t->exchange;
        Error error;

        int r = blob_store_admit(store_of(x), x->account->name, &error);
        if (r < 0)
                transfer_fail(t, &error);
        return r >= 0;
}

/* Puts, probes and deletions */

static void answer_put(Transfer *t, bool is_new, const Error *error) {
        const BlobFile file = t->file;
        _cleanup_free_ char *offset = xasprintf("%" PRIu64, file.n_held);
        Blob__Blob blob = describe(t->exchange, &file);
        unsigned status = error ? 0 : is_new ? 201 : file.is_complete ? 200 : 202;

        exchange_end(transfer_free(t), &blob, error, status,
                     (const char *[]) { "upload-offset", offset, NULL });
}

static void drop_body(Exchange *x) {
        size_t size = call_input(x->call)->size;
        Transfer *t = x->userdata;

        t->last_moved = steady_now();
        buffer_done(call_input(x->call));
        call_credit(x->call, size);
        if (call_input_ended(x->call))
                answer_put(t, false, NULL);
}

static void on_put_done(const BlobFile *file, bool is_new, const Error *error, void *userdata) {
        Transfer *t = userdata;
        Exchange *x = t->exchange;

        t->change = NULL;
        t->file = *file;
        if (error || !x->is_plain || !x->call || !call_is_body_coming(x->call))
                return answer_put(t, is_new, error);

        /* After an early success, curl goes on sending but no longer reads the credit for that. */
        x->on_input = drop_body;
        drop_body(x);
}

static void on_deleted(const BlobFile *file, bool is_new, const Error *error, void *userdata) {
        Transfer *t = userdata;

        t->change = NULL;
        exchange_end(transfer_free(t), &(Blob__Empty) BLOB__EMPTY__INIT, error, 0, NULL);
}

static int take_message(Call *call, Blob__PutRequest **ret, Error *error) {
        int r = frame_take(call_input(call), MESSAGE_SIZE_MAX, &blob__put_request__descriptor, ret);

        if (r == -EMSGSIZE)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "A message has at most %zu bytes of data.",
                                 MIB);
        if (r < 0 || (r == 0 && call_input_ended(call) && call_input(call)->size > 0))
                return error_copy(error, bad_message(-EINVAL));
        return r;
}

static bool take_data(Transfer *t) {
        Buffer *input = call_input(t->exchange->call);
        Bytes data;

        size_t n = bulk_peek(buffer_bytes(input), MESSAGE_SIZE_MAX, BLOB_PUT_DATA, &data);
        if (n == 0)
                return false;

        (void) buffer_reserve(&t->data, t->is_wide && t->data.size == 0 ? INPUT_ROOM : data.size);
        buffer_append(&t->data, data);
        buffer_consume(input, n);
        return true;
}

/* Moves the data of whole messages to t->data. A message may be larger than the window, so the start of one
 * is owed too. */
static int unpack_messages(Transfer *t, Blob__PutRequest **ret_first, Error *error) {
        Call *call = t->exchange->call;
        int r;

        t->n_owed += call_input(call)->size - t->n_counted;
        do {
                _cleanup_proto_ Blob__PutRequest *message = NULL;

                while (!ret_first && take_data(t))
                        continue;
                r = take_message(call, &message, error);
                if (r > 0)
                        buffer_append(&t->data, proto_bytes(message->data));
                if (ret_first && !*ret_first)
                        *ret_first = TAKE_PTR(message);
        } while (r > 0);

        t->n_counted = call_input(call)->size;
        return r;
}

/* The few wide ones unpack the next batch while the last is being written, and only its credit waits. */
static int offer_messages(Transfer *t, Error *error) {
        Call *call = t->exchange->call;

        if ((t->is_wide || blob_change_wants_data(t->change)) && unpack_messages(t, NULL, error) < 0)
                return -EINVAL;
        if (!blob_change_wants_data(t->change))
                return 0;

        call_credit(call, EXCHANGE(t->n_owed, 0));
        return blob_change_offer(t->change, &t->data, call_input_ended(call), error);
}

static int offer_body(Transfer *t, Error *error) {
        Call *call = t->exchange->call;
        size_t size = call_input(call)->size;

        if (!blob_change_wants_data(t->change))
                return 0;

        int r = blob_change_offer(t->change, call_input(call), call_input_ended(call), error);
        if (r > 0 && t->is_wide)
                call_lift_window(call);
        if (r > 0 && !call_input_ended(call))
                (void) buffer_reserve(call_input(call), INPUT_ROOM);
        /* Even none invites a client that waits for "100 Continue". */
        if (r >= 0)
                call_credit(call, r > 0 ? size : 0);
        return r;
}

static void feed(void *userdata) {
        Transfer *t = userdata;
        Error error;

        t->last_moved = steady_now();
        blob_change_note_progress(t->change);
        if (t->exchange->call && (t->exchange->is_plain ? offer_body : offer_messages)(t, &error) < 0)
                transfer_fail(t, &error);
}

static void start_change(Transfer *t, BlobRequest *request) {
        Exchange *x = t->exchange;

        t->is_wide = request->kind == BLOB_PUT &&
                     blob_store_count_transfers(store_of(x), x->account->name) < WIDE_TRANSFERS_MAX;
        if (t->is_wide)
                call_widen_window(x->call, WIDE_WINDOW);

        request->on_ready = feed;
        request->on_done = request->kind == BLOB_DELETE ? on_deleted : on_put_done;
        request->userdata = t;
        if (admit(t))
                blob_change_start(store_of(x), x->account->name, request, &t->change);
}

static int read_first_message(const Blob__PutRequest *message, BlobRequest *request, Error *error) {
        const Blob__Part *named = message->part;
        uint64_t size = MIN(message->size, INT64_MAX);
        BlobPart *part = &request->part;

        *part = (BlobPart) { 0, size, size };
        if (blob_parse_name(message->sha256, request, error) < 0)
                return -EINVAL;
        if (!named)
                return 0;

        part->start = MIN(named->offset, INT64_MAX);
        part->end = part->start + MIN(named->length, INT64_MAX);
        if (named->sha256.len > 0) {
                part->digest_kind = named->is_running ? DIGEST_RUNNING : DIGEST_OF_PART;
                if (!PROTO_COPY(part->digest.bytes, named->sha256))
                        return error_set(error, ERROR_INVALID_ARGUMENT, "A part's digest has 32 bytes.");
        }
        return blob_check_part(part, error);
}

static void on_put_input(Exchange *x) {
        _cleanup_proto_ Blob__PutRequest *first = NULL;
        BlobRequest request = { BLOB_PUT };
        Transfer *t = x->userdata;
        Error error;

        if (t->change)
                return feed(t);

        t->last_moved = steady_now();
        if (unpack_messages(t, &first, &error) < 0 ||
            (first && read_first_message(first, &request, &error) < 0))
                transfer_fail(t, &error);
        else if (first)
                start_change(t, &request);
        else if (call_input_ended(x->call))
                transfer_fail(t, bad_message(0));
        else
                call_credit(x->call, EXCHANGE(t->n_owed, 0));
}

static int serve_put(Exchange *x, const void *message, Error *error) {
        const Blob__Name *named = message;
        BlobRequest request = {};

        if (x->is_plain && (blob_parse_name(named->sha256, &request, error) < 0 ||
                            blob_parse_put(call_header(x->headers, "content-range"),
                                           call_header(x->headers, "content-length"),
                                           call_header(x->headers, "content-digest"), &request, error) < 0))
                return -EINVAL;

        Transfer *t = transfer_new(x);

        x->on_input = on_put_input;
        call_hold_credit(x->call);
        if (x->is_plain)
                start_change(t, &request);
        return 0;
}

static int serve_probe(Exchange *x, const void *message, Error *error) {
        const Blob__ProbeRequest *probe = message;
        BlobRequest request = { BLOB_PROBE, .part.size = MIN(probe->size, INT64_MAX) };

        if (blob_parse_name(probe->sha256, &request, error) < 0)
                return -EINVAL;

        start_change(transfer_new(x), &request);
        return 0;
}

static int serve_delete(Exchange *x, const void *message, Error *error) {
        BlobRequest request = { BLOB_DELETE };

        if (blob_parse_name(((const Blob__Name *) message)->sha256, &request, error) < 0)
                return -EINVAL;

        start_change(transfer_new(x), &request);
        return 0;
}

/* Reads */

static void respond(const Transfer *t, unsigned status) {
        _cleanup_free_ char *tag = xasprintf("\"%s\"", t->file.sha256),
                            *digest = blob_format_digest(t->file.sha256),
                            *length = xasprintf("%" PRIu64, t->end - t->start),
                            *range = xasprintf("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, t->start,
                                               t->end - 1, t->file.size),
                            *expiry = xasprintf("%" PRIu64, describe(t->exchange, &t->file).expires_at);

        /* clang-format off */
        exchange_respond(t->exchange, status, (const char *[]){
                "content-length", status == 304 ? NULL : length,
                "content-range", status == 206 ? range : NULL,
                "accept-ranges", "bytes",
                "etag", tag,
                "repr-digest", digest,
                "nfltr-expires-at", expiry,
                "cache-control", "private, no-cache",
                /* A browser must never run an account's bytes on the relay's origin. */
                "content-type", "application/octet-stream",
                "content-disposition", "attachment",
                "x-content-type-options", "nosniff",
                "content-security-policy", "default-src 'none'; sandbox",
                NULL });
        /* clang-format on */
}

static void begin_answer(const Transfer *t) {
        Blob__GetResponse response = BLOB__GET_RESPONSE__INIT;
        Blob__Blob blob = describe(t->exchange, &t->file);

        response.blob = &blob;
        if (t->exchange->is_plain)
                respond(t, t->is_range ? 206 : 200);
        else
                call_send(t->exchange->call, &response);
}

/* The next piece is read only when the last has left, so that it is handed on without a copy. */
static void send_piece(void *userdata) {
        _cleanup_buffer_ Buffer piece = {};
        Transfer *t = userdata;
        Exchange *x = t->exchange;
        Error error;

        t->last_moved = steady_now();
        if (!x->call || call_backlog(x->call) > 0)
                return;

        int r = blob_reader_next(t->reader, &piece, &error);
        if (r < 0)
                return transfer_fail(t, &error);
        if (r == 0)
                return;

        if (!EXCHANGE(t->has_begun, true))
                begin_answer(t);
        if (piece.size == 0)
                return exchange_answer(transfer_free(t), NULL);

        if (!x->is_plain)
                bulk_frame(&piece, BLOB_GET_DATA);
        call_forward(x->call, &piece);
}

static void on_sent(Exchange *x, size_t n) {
        send_piece(x->userdata);
}

static void refuse_range(Transfer *t) {
        _cleanup_free_ char *range = xasprintf("bytes */%" PRIu64, t->file.size);
        Error error;

        (void) error_set(&error, ERROR_INVALID_ARGUMENT,
                         "The range starts past the blob's %" PRIu64 " bytes.", t->file.size);
        exchange_end(transfer_free(t), NULL, &error, 416, (const char *[]) { "content-range", range, NULL });
}

/* Sets the range. Returns false if that was all that there is to answer. */
static bool read_conditions(Transfer *t, const CallHeaders *headers) {
        _cleanup_free_ char *tag = xasprintf("\"%s\"", t->file.sha256);
        const char *unless = strempty(call_header(headers, "if-none-match"));
        bool is_known = streq(unless, "*") || strstr(unless, tag);

        if (is_known || streq(headers->method, "HEAD")) {
                respond(t, is_known ? 304 : 200);
                exchange_answer(transfer_free(t), NULL);
                return false;
        }
        if (!streq(call_header(headers, "if-range") ?: tag, tag))
                return true;

        int r = blob_parse_range(call_header(headers, "range"), t->file.size, &t->start, &t->end);

        t->is_range = r > 0;
        if (r < 0)
                refuse_range(t);
        return r >= 0;
}

static int serve_get(Exchange *x, const void *message, Error *error) {
        const Blob__GetRequest *get = message;
        BlobRequest request;

        if (blob_parse_name(x->is_plain ? ((const Blob__Name *) message)->sha256 : get->sha256, &request,
                            error) < 0)
                return -EINVAL;

        Transfer *t = transfer_new(x);
        if (!admit(t))
                return 0;

        const BlobFile *file = blob_store_find(store_of(x), x->account->name, request.sha256);
        if (!file || !file->is_complete) {
                transfer_fail(t, &blob_not_found);
                return 0;
        }

        t->file = *file;
        t->end = file->size;
        if (x->is_plain && !read_conditions(t, x->headers))
                return 0;
        if (!x->is_plain && get->offset > file->size) {
                refuse_range(t);
                return 0;
        }
        if (!x->is_plain) {
                t->start = get->offset;
                t->end = t->start + MIN(get->length ?: UINT64_MAX, file->size - t->start);
        }

        x->on_sent = on_sent;
        t->reader = blob_reader_new(file, t->start, t->end, send_piece, t);
        send_piece(t);
        return 0;
}

static int serve_list(Exchange *x, const void *message, Error *error) {
        const char *after = ((const Blob__ListRequest *) message)->after;
        Blob__ListResponse list = BLOB__LIST_RESPONSE__INIT;
        BlobRequest request = {};

        if (!isempty(after) && blob_parse_name(after, &request, error) < 0)
                return -EINVAL;

        /* Having many transfers is no reason to refuse this. */
        int r = blob_store_admit(store_of(x), x->account->name, error);
        if (r < 0 && error->code != ERROR_TOO_MANY_REQUESTS)
                return r;

        _cleanup_free_ const BlobFile **files =
                blob_store_list(store_of(x), x->account->name, request.sha256, &list.used_bytes);
        _cleanup_free_ Blob__Blob *blobs = new0(Blob__Blob, PAGE_LENGTH);
        Blob__Blob *pointers[PAGE_LENGTH];

        for (; files[list.n_blobs] && list.n_blobs < PAGE_LENGTH; list.n_blobs++) {
                blobs[list.n_blobs] = describe(x, files[list.n_blobs]);
                pointers[list.n_blobs] = &blobs[list.n_blobs];
        }

        list.blobs = pointers;
        list.has_more = files[list.n_blobs] != NULL;
        list.quota_bytes = x->manager->config.blobs.quota;
        exchange_answer(x, &list);
        return 0;
}

const ApiMethod blob_methods[] = {
        { BLOB_METHOD("Put"), "PUT /v1/blobs/{sha256}", &blob__name__descriptor, ANY_KEY, serve_put,
          .is_raw = true },
        { BLOB_METHOD("Probe"), NULL, &blob__probe_request__descriptor, ANY_KEY, serve_probe },
        { BLOB_METHOD("Get"), NULL, &blob__get_request__descriptor, ANY_KEY, serve_get },
        { NULL, "GET /v1/blobs/{sha256}", &blob__name__descriptor, ANY_KEY, serve_get, .is_raw = true },
        { BLOB_METHOD("Delete"), "DELETE /v1/blobs/{sha256}", &blob__name__descriptor, ANY_KEY,
          serve_delete },
        { BLOB_METHOD("List"), "GET /v1/blobs", &blob__list_request__descriptor, ANY_KEY, serve_list },
        {},
};
