#include <ctype.h>
#include <limits.h>
#include <sys/random.h>

#include "base/names.h"
#include "base/text.h"

static bool is_name_character(char c) {
        return isascii(c) && (isalnum(c) || c == '.' || c == '_' || c == '-');
}

bool name_is_valid(const char *name) {
        size_t n = 0;

        while (is_name_character(name[n]))
                n++;
        return n > 0 && n < NAME_SIZE && name[n] == '\0' && isalnum(name[0]);
}

int name_normalize(const char *typed, char ret[static NAME_SIZE]) {
        _cleanup_free_ char *name = text_trimmed(typed);

        if (!name_is_valid(name))
                return -EINVAL;

        name_derive(name, "", ret);
        return 0;
}

void name_derive(const char *text, const char *suffix, char ret[static NAME_SIZE]) {
        size_t n = 0;

        for (; *text && n < NAME_SIZE - 1 - strlen(suffix); text++)
                if (is_name_character(*text) && (n > 0 || isalnum(*text)))
                        ret[n++] = (char) tolower(*text);
        if (n == 0)
                ret[n++] = 'x';
        string_copy(ret + n, NAME_SIZE - n, suffix);
}

void name_from_hostname(const char *suffix, char ret[static NAME_SIZE]) {
        char host[HOST_NAME_MAX + 1] = "";

        (void) gethostname(host, sizeof(host) - 1);
        host[strcspn(host, ".")] = '\0';
        name_derive(host, suffix, ret);
}

void random_bytes(void *buffer, size_t size) {
        if (getentropy(buffer, size) < 0)
                abort();
}

static void random_hex(char *out, size_t n_digits) {
        uint8_t bytes[16];

        random_bytes(bytes, n_digits / 2);
        hex_encode(BYTES(bytes, n_digits / 2), out);
}

static bool is_hex(const char *s, size_t n_digits) {
        return strspn(s, "0123456789abcdef") == n_digits && s[n_digits] == '\0';
}

void agent_id_make(char ret[static AGENT_ID_SIZE]) {
        ret[0] = 'a';
        random_hex(ret + 1, AGENT_ID_SIZE - 2);
}

bool agent_id_is_valid(const char *id) {
        return id[0] == 'a' && is_hex(id + 1, AGENT_ID_SIZE - 2);
}

void random_id_make(char ret[static RANDOM_ID_SIZE]) {
        random_hex(ret, RANDOM_ID_SIZE - 1);
}

bool random_id_is_valid(const char *id) {
        return is_hex(id, RANDOM_ID_SIZE - 1);
}

char *agent_scope_name(const char *agent_id, unsigned turn) {
        return xasprintf("nfltr-agent-%s-%u.scope", agent_id, turn);
}
