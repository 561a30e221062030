#include <openssl/evp.h>

#include "net/base64url.h"

#define DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_+/"

static void translate(char *s, const char *from, const char *to) {
        for (; (s = strpbrk(s, from)); s++)
                *s = to[strchr(from, *s) - from];
}

char *base64_encode(Bytes bytes) {
        char *text = new0(char, (bytes.size + 2) / 3 * 4 + 1);

        EVP_EncodeBlock((uint8_t *) text, bytes.data, (int) bytes.size);
        return text;
}

char *base64url_encode(Bytes bytes) {
        char *text = base64_encode(bytes);

        translate(text, "+/", "-_");
        *strchrnul(text, '=') = '\0';
        return text;
}

int base64url_decode(const char *text, Buffer *out) {
        size_t length = strlen(text), n_padding = -length % 4;

        if (strspn(text, DIGITS) != length || n_padding == 3)
                return -EINVAL;

        _cleanup_free_ char *padded = xasprintf("%s%.*s", text, (int) n_padding, "AA");

        translate(padded, "-_", "+/");
        if (EVP_DecodeBlock(buffer_reserve(out, length + 3), (uint8_t *) padded,
                            (int) (length + n_padding)) < 0)
                return -EINVAL;

        out->size += length * 3 / 4;
        return 0;
}

void json_set_base64url(Json *object, const char *key, Bytes bytes) {
        _cleanup_free_ char *text = base64url_encode(bytes);

        json_set_string(object, key, text);
}

int json_get_base64url(Json *object, const char *key, Buffer *out) {
        const char *text = json_get_string(object, key);

        return text ? base64url_decode(text, out) : -EINVAL;
}

int json_copy_base64url(Json *object, const char *key, void *ret, size_t size) {
        _cleanup_buffer_ Buffer bytes = {};

        if (json_get_base64url(object, key, &bytes) < 0 || bytes.size != size)
                return -EINVAL;

        memcpy(ret, buffer_bytes(&bytes).data, size);
        return 0;
}
