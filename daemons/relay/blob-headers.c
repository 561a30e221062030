#include <ctype.h>

#include "base/text.h"
#include "net/base64url.h"
#include "relay/blob-headers.h"

int blob_parse_name(const char *name, BlobRequest *request, Error *error) {
        Key hash;

        if (hex_decode(name, hash.bytes, KEY_SIZE) < 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A blob's name is its SHA-256 in 64 hexadecimal digits, as sha256sum prints it.");

        hex_encode(KEY_BYTES(hash), request->sha256);
        return 0;
}

/* Each of these two moves *@p past what it takes. */
static bool take_word(const char **p, const char *word) {
        if (!startswith_no_case(*p, word))
                return false;

        *p += strlen(word);
        return true;
}

/* A number that is too large for a file becomes one that is past every limit. */
static bool take_number(const char **p, uint64_t *ret) {
        char *end;

        if (!isdigit((uint8_t) **p))
                return false;

        *ret = MIN(strtoull(*p, &end, 10), (uint64_t) INT64_MAX - 1);
        *p = end;
        return true;
}

static int parse_digest(const char *header, BlobPart *part, Error *error) {
        _cleanup_strv_ char **members = strv_split(header, ", \t");

        STRV_FOREACH(member, members) {
                const char *p = strempty(startswith_no_case(*member, "sha-256=:"));
                _cleanup_free_ char *digits = xstrndup(p, strcspn(p, "=:-_"));
                _cleanup_buffer_ Buffer raw = {};

                /* The padding is optional. */
                p += strlen(digits);
                if (!(startswith(p, "=:") || startswith(p, ":")) || base64url_decode(digits, &raw) < 0 ||
                    raw.size != KEY_SIZE)
                        continue;

                memcpy(part->digest.bytes, buffer_bytes(&raw).data, KEY_SIZE);
                part->digest_kind = DIGEST_OF_PART;
                return 0;
        }
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Content-Digest must be sha-256=:BASE64:, with the colons.");
}

static int parse_content_range(const char *p, BlobRequest *request, Error *error) {
        BlobPart *part = &request->part;
        bool is_valid = take_word(&p, "bytes ");

        if (take_word(&p, "*")) {
                request->kind = BLOB_PROBE;
                part->end = 0;
        } else {
                is_valid = is_valid && take_number(&p, &part->start) && take_word(&p, "-") &&
                           take_number(&p, &part->end);
                part->end++;
        }

        if (!is_valid || !take_word(&p, "/") || !take_number(&p, &part->size) || *p != '\0')
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "Content-Range must be bytes FIRST-LAST/TOTAL, or bytes */TOTAL for a probe.");
        return request->kind == BLOB_PROBE ? 0 : blob_check_part(part, error);
}

int blob_check_part(const BlobPart *part, Error *error) {
        if (part->start >= part->end || part->end > part->size)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A part must have a byte, and lie within the object.");
        if (part->end - part->start > BLOB_PART_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A part has at most %zu bytes. Send smaller ones.", BLOB_PART_SIZE_MAX);
        if (part->digest_kind == DIGEST_NONE && part->end < part->size)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A part that is not the last needs its SHA-256. In HTTP that is "
                                 "Content-Digest: sha-256=:BASE64:");
        return 0;
}

int blob_parse_put(const char *content_range, const char *content_length, const char *content_digest,
                   BlobRequest *request, Error *error) {
        uint64_t length = BLOB_SIZE_UNKNOWN;
        BlobPart *part = &request->part;

        if (content_length)
                (void) take_number(&content_length, &length);

        request->kind = BLOB_PUT;
        *part = (BlobPart) { 0, length, length };
        if ((content_digest && parse_digest(content_digest, part, error) < 0) ||
            (content_range && parse_content_range(content_range, request, error) < 0))
                return -EINVAL;
        if (length != BLOB_SIZE_UNKNOWN && length != part->end - part->start)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Content-Length and Content-Range must agree. A probe has no body.");

        /* For a whole object the two kinds are the same, and this one needs no second pass. */
        if (part->digest_kind == DIGEST_OF_PART && part->start == 0 && part->end == part->size)
                part->digest_kind = DIGEST_RUNNING;
        return 0;
}

int blob_parse_range(const char *p, uint64_t size, uint64_t *ret_start, uint64_t *ret_end) {
        uint64_t first = 0, last = UINT64_MAX - 1;

        if (!p || !take_word(&p, "bytes="))
                return 0;

        bool has_first = take_number(&p, &first), has_dash = take_word(&p, "-"),
             has_last = take_number(&p, &last);

        if (!has_dash || (!has_first && !has_last) || *p != '\0' || last < first ||
            (!has_first && last > 0 && size == 0))
                return 0;

        uint64_t start = has_first ? first : size - MIN(last, size);
        if (start >= size)
                return -ERANGE;

        *ret_start = start;
        *ret_end = has_first ? MIN(last + 1, size) : size;
        return 1;
}

char *blob_format_digest(const char *sha256) {
        Key hash = {};

        (void) hex_decode(sha256, hash.bytes, KEY_SIZE);

        _cleanup_free_ char *encoded = base64_encode(KEY_BYTES(hash));

        return xasprintf("sha-256=:%s:", encoded);
}
