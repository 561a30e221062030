#include <ctype.h>

#include "base/bounds.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "node/credential.h"

static char *path_in(const char *directory) {
        return xasprintf("%s/credential", directory);
}

static int parse(const char *typed, char **ret, Error *error) {
        Bytes text = text_trim(bytes_from_string(typed));

        if (text.size >= 2 && strchr("'\"", text.data[0]) && text.data[text.size - 1] == text.data[0])
                text = text_trim(BYTES(text.data + 1, text.size - 2));

        _cleanup_free_ char *credential = xstrndup((const char *) text.data, text.size);
        const char *equals = strchr(credential, '=');
        bool is_valid = text.size > 0 && text.size <= CREDENTIAL_SIZE_MAX &&
                        (!equals || !equals[strspn(equals, "=")]);

        for (size_t i = 0; i < text.size; i++)
                is_valid &= isascii(text.data[i]) && isgraph(text.data[i]);
        if (!is_valid)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give the key or token alone, on one line: no spaces in it, and no NAME= "
                                 "before it.");

        *ret = TAKE_PTR(credential);
        return 0;
}

int credential_store(const char *directory, const char *typed, char **ret, Error *error) {
        _cleanup_free_ char *credential = NULL, *path = path_in(directory);

        if (parse(typed, &credential, error) < 0)
                return -EINVAL;

        int r = write_file(path, bytes_from_string(credential), 0600);
        if (r < 0)
                return error_set_errno(error, r, "Cannot write %s: %m", path);

        *ret = TAKE_PTR(credential);
        return 0;
}

char *credential_load(const char *directory) {
        _cleanup_free_ char *path = path_in(directory);
        _cleanup_buffer_ Buffer text = {};
        char *credential = NULL;
        Error error;

        int r = read_file(path, 2 * CREDENTIAL_SIZE_MAX, &text);
        if (r < 0 ? r != -ENOENT : parse(buffer_string(&text), &credential, &error) < 0)
                log_warning("Ignoring %s, which is unreadable or holds no credential.", path);
        return credential;
}
