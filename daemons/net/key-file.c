#include "net/key-file.h"
#include "base/parse.h"
#include "base/text.h"
#include "net/base64url.h"

#define URL_PREFIX "https://"
#define HEADER_PREFIX "Authorization: Bearer "
#define PIN_PREFIX "sha256//"
#define PIN_LENGTH 44

static void append_curl_options(Buffer *text, const RelayAddress *relay, const char *secret) {
        _cleanup_free_ char *pin = base64_encode(KEY_BYTES(relay->pin));

        buffer_printf(text, "header = \"" HEADER_PREFIX "%s\"\nproto = \"=https\"\n", secret);
        if (relay->is_pinned)
                buffer_printf(text,
                              "# curl checks the relay's own key, in place of a CA's word.\n"
                              "pinnedpubkey = \"" PIN_PREFIX "%s\"\n"
                              "insecure\n",
                              pin);
}

char *hook_curl_config(const RelayAddress *relay, const char *hook_id, const char *secret) {
        _cleanup_free_ char *address = format_address(relay->host, relay->port);
        Buffer text = {};

        buffer_printf(&text,
                      "# The secret of an nfltr hook, for `curl -K`.\n"
                      "url = \"" URL_PREFIX "%s/hooks/%s\"\n",
                      address, hook_id);
        append_curl_options(&text, relay, secret);
        return buffer_take_string(&text);
}

char *key_file_format(const KeyFile *file) {
        _cleanup_free_ char *address = format_address(file->relay.host, file->relay.port);
        char key[KEY_HEX_SIZE];
        Buffer text = {};

        hex_encode(KEY_BYTES(file->key), key);
        buffer_printf(&text,
                      "# A secret key to an nfltr relay, for `nfltrctl --key-file` and `curl -K`.\n"
                      "# relay = \"" URL_PREFIX "%s\"\n",
                      address);
        append_curl_options(&text, &file->relay, key);
        return buffer_take_string(&text);
}

/* Of the last line NAME = "VALUE" whose value has that @prefix, gives the rest. It may be in a comment. */
static char *find_value(char **lines, const char *name, const char *prefix) {
        char *found = NULL;

        STRV_FOREACH(line, lines) {
                const char *rest = startswith_no_case(*line + strspn(*line, "# \t"), name);

                if (rest && (rest = startswith_no_case(rest + strspn(rest, "=\" \t"), prefix))) {
                        rest += strspn(rest, " \t");
                        free(EXCHANGE(found, xstrndup(rest, strcspn(rest, "\" \t"))));
                }
        }
        return found;
}

static bool read_address(char *text, RelayAddress *ret) {
        _cleanup_free_ char *host = NULL;

        text[strcspn(text, "/")] = '\0';
        ret->port = 443;
        if (parse_address(text, &host, &ret->port) < 0 || strlen(host) >= sizeof(ret->host))
                return false;

        STRING_COPY(ret->host, host);
        return true;
}

static bool read_pin(const char *text, Key *ret) {
        uint8_t raw[KEY_SIZE + 1];

        if (strlen(text) != PIN_LENGTH ||
            EVP_DecodeBlock(raw, (const uint8_t *) text, PIN_LENGTH) != sizeof(raw))
                return false;

        memcpy(ret->bytes, raw, KEY_SIZE);
        return true;
}

int key_file_parse(Bytes text, KeyFile *ret, Error *error) {
        text = text_skip_bom(text);

        _cleanup_free_ char *copy = xstrndup((const char *) text.data, text.size);
        _cleanup_strv_ char **lines = strv_split(copy, "\r\n");
        _cleanup_free_ char *address = find_value(lines, "relay", URL_PREFIX),
                            *key = find_value(lines, "header", HEADER_PREFIX),
                            *pin = find_value(lines, "pinnedpubkey", "");
        const char *pin_digits = pin ? startswith_no_case(pin, PIN_PREFIX) : NULL, *missing = NULL;
        KeyFile file = { .relay.is_pinned = pin };

        if (!key || hex_decode(key, file.key.bytes, KEY_SIZE) < 0)
                missing = "key";
        else if (!address || !read_address(address, &file.relay))
                missing = "address";
        else if (pin && (!pin_digits || !read_pin(pin_digits, &file.relay.pin)))
                missing = "pin";
        if (missing)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "The key file has no valid %s. It must hold all that `nfltrctl key add` gave, "
                        "comments included.",
                        missing);

        *ret = file;
        return 0;
}
