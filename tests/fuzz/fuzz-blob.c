/* The headers of a request for a blob, and the names of blobs' files. Each is a line of the input.
 * The whole of it is a put's message too. */

#include "blob.pb-c.h"
#include "fuzz.h"
#include "net/bulk.h"
#include "relay/blob-headers.h"

static const char *unless_empty(const char *line) {
        return isempty(line) ? NULL : line;
}

static void check_put(const char *range, const char *length, const char *digest) {
        BlobRequest request = {};
        const BlobPart *part = &request.part;
        Error error;

        if (blob_parse_put(unless_empty(range), unless_empty(length), unless_empty(digest), &request,
                           &error) < 0)
                return assert(error.code == ERROR_INVALID_ARGUMENT || error.code == ERROR_LIMIT_EXCEEDED);

        assert(part->start <= part->end && part->end <= part->size);
        if (request.kind == BLOB_PROBE)
                assert(part->end == 0 && part->size < INT64_MAX);
        else if (isempty(range))
                assert(part->start == 0 && part->end == part->size);
        else
                assert(part->start < part->end && part->end - part->start <= BLOB_PART_SIZE_MAX &&
                       part->size < INT64_MAX &&
                       (part->digest_kind != DIGEST_NONE || part->end == part->size));
}

static void check_range(const char *range) {
        static const uint64_t sizes[] = { 0, 1, 1000, INT64_MAX };
        uint64_t start, end;

        for (size_t i = 0; i < ELEMENTSOF(sizes); i++)
                assert(blob_parse_range(range, sizes[i], &start, &end) <= 0 ||
                       (start < end && end <= sizes[i]));
}

static void check_name(const char *name) {
        BlobRequest request;
        BlobFile file;
        Error error;

        if (blob_parse_name(name, &request, &error) >= 0) {
                _cleanup_free_ char *digest = blob_format_digest(request.sha256);

                assert(strspn(request.sha256, "0123456789abcdef") == 64 && strcaseeq(name, request.sha256));
                assert(blob_parse_put(NULL, NULL, digest, &request, &error) >= 0);
        }
        if (blob_file_parse_name(name, &file) >= 0) {
                _cleanup_free_ char *path = blob_file_path("", &file);

                assert(streq(path + 1, name) && (file.n_held == 0 || file.n_held < file.size));
        }
}

/* The short cut takes its own frames, and finds in any what protobuf-c finds. */
static void check_frame(Bytes frame, bool is_own) {
        Bytes data;

        size_t n = bulk_peek(frame, MIB, BLOB_PUT_DATA, &data);
        if (n == 0)
                return assert(!is_own);

        _cleanup_proto_ Blob__PutRequest *message = proto_unpack(
                &blob__put_request__descriptor, bytes_skip(bytes_head(frame, n), FRAME_PREFIX_SIZE));

        assert(message && message->data.len == data.size &&
               memcmp(proto_bytes(message->data).data, data.data, data.size) == 0);
}

static void check_bulk(Bytes input) {
        _cleanup_buffer_ Buffer piece = {};

        check_frame(input, false);
        (void) bulk_reserve(&piece, input.size);
        buffer_append(&piece, input);
        bulk_frame(&piece, BLOB_PUT_DATA);
        check_frame(buffer_bytes(&piece), true);
}

void fuzz(Bytes input) {
        check_bulk(input);

        _cleanup_free_ char *first = fuzz_line(&input), *second = fuzz_line(&input),
                            *third = fuzz_line(&input);

        check_put(first, second, third);
        check_range(first);
        check_name(first);
}

#define HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

void fuzz_make_seeds(void) {
        fuzz_add_text(
                "bytes 0-4/9\n5\nmd5=:AA==:, sha-256=:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=:;a=b\n");
        fuzz_add_text("bytes */18446744073709551615\n0\n");
        fuzz_add_text("bytes=5-9223372036854775807\n");
        fuzz_add_text("bytes=-5\n");
        fuzz_add_text(HASH "\n");
        fuzz_add_text(HASH ".new\n");
        fuzz_add_text(HASH ".10.9.part\n");
}
