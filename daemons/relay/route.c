#include "relay/route.h"
#include "base/text.h"
#include "net/proto-json.h"

bool route_takes_verb(const char *route, const char *verb) {
        const char *rest =
                startswith(route, streq(verb, "HEAD") && startswith(route, "GET ") ? "GET" : verb);

        return rest && rest[0] == ' ' && rest[1] == '/';
}

/* Passes what the two have in common. Returns true at a {field}, for which @path has a segment. */
static bool seek_field(const char **route, const char **path) {
        while (**route != '\0' && **route != '{' && **route == **path) {
                (*route)++;
                (*path)++;
        }
        return **route == '{' && strcspn(*path, "/?") > 0;
}

static void pass_field(const char **route, const char **path) {
        *route += strcspn(*route, "/");
        *path += strcspn(*path, "/?");
}

bool route_takes_path(const char *route, const char *path) {
        route = strchr(route, '/');
        while (seek_field(&route, &path))
                pass_field(&route, &path);
        return *route == '\0' && (*path == '\0' || *path == '?');
}

static int decode(char *text, Error *error) {
        if (strstr(text, "%00"))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A path or query cannot hold a NUL.");

        percent_decode(text);
        return 0;
}

static int put_parameter(Buffer *encoded, const ProtobufCMessageDescriptor *type, char *name, char *value,
                         Error *error) {
        if (decode(name, error) < 0 || decode(value, error) < 0)
                return -EINVAL;
        return proto_put_text(encoded, type, name, value, error);
}

static int put_query(Buffer *encoded, const ProtobufCMessageDescriptor *type, const char *query,
                     Error *error) {
        _cleanup_strv_ char **pairs = strv_split(query, "&");

        STRV_FOREACH(pair, pairs) {
                for (char *plus = *pair; (plus = strchr(plus, '+'));)
                        *plus = ' ';

                char *value = strchrnul(*pair, '=');
                if (*value != '\0')
                        *value++ = '\0';
                if (put_parameter(encoded, type, *pair, value, error) < 0)
                        return -EINVAL;
        }
        return 0;
}

static int put_segments(Buffer *encoded, const ProtobufCMessageDescriptor *type, const char *route,
                        const char *path, Error *error) {
        for (route = strchr(route, '/'); seek_field(&route, &path); pass_field(&route, &path)) {
                _cleanup_free_ char *name = xstrndup(route + 1, strcspn(route + 1, "}"));
                _cleanup_free_ char *value = xstrndup(path, strcspn(path, "/?"));

                if (put_parameter(encoded, type, name, value, error) < 0)
                        return -EINVAL;
        }
        return 0;
}

static int put_json(Buffer *encoded, const ProtobufCMessageDescriptor *type, Bytes text, Error *error) {
        _cleanup_json_ Json *json = NULL;

        /* json-c would cut a key there without a word. */
        for (size_t i = 0; i + 6 <= text.size; i++)
                if (text.data[i] == '\\' && memcmp(text.data + ++i, "u0000", 5) == 0)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "A JSON string cannot hold a NUL here.");

        return json_parse(text, &json, error) < 0 ? -EINVAL : proto_put_json(encoded, type, json, error);
}

int route_read_request(const char *route, const char *path, const ProtobufCMessageDescriptor *type,
                       Bytes body, const char *body_field, void **ret, Error *error) {
        const char *query = strchr(path, '?');
        _cleanup_buffer_ Buffer encoded = {};

        if (!body_field && text_trim(body).size > 0 && put_json(&encoded, type, body, error) < 0)
                return -EINVAL;
        if ((query && put_query(&encoded, type, query + 1, error) < 0) ||
            put_segments(&encoded, type, route, path, error) < 0)
                return -EINVAL;
        if (body_field)
                proto_put_bytes(&encoded,
                                protobuf_c_message_descriptor_get_field_by_name(type, body_field)->id, body);

        void *request = proto_unpack(type, buffer_bytes(&encoded));
        if (!request)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The request has too many parts.");

        *ret = request;
        return 0;
}
