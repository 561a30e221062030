#include <stdio.h>

#include "base/alloc.h"
#include "base/bus.h"

int bus_reply_error(sd_bus_message *call, const Error *error) {
        _cleanup_free_ char *name = xasprintf(BUS_ERROR_PREFIX "%s", error_name(error->code));

        (void) sd_bus_reply_method_error(call, &SD_BUS_ERROR_MAKE_CONST(name, error->message));
        return 1;
}

const char *bus_caller_uid(sd_bus_message *call) {
        /* A bus never gives a name out twice, and asking it costs a round trip. */
        static char known_sender[256], text[16];
        _cleanup_(sd_bus_creds_unrefp) sd_bus_creds *creds = NULL;
        sd_bus *bus = sd_bus_message_get_bus(call);
        /* A peer may put any sender into its messages. */
        const char *sender = sd_bus_is_bus_client(bus) > 0 ? sd_bus_message_get_sender(call) : NULL;
        uid_t uid;

        if (sender && streq(sender, known_sender))
                return text;

        known_sender[0] = '\0';
        int r = sender ? sd_bus_get_name_creds(bus, sender, SD_BUS_CREDS_EUID, &creds) :
                         sd_bus_get_owner_creds(bus, SD_BUS_CREDS_EUID, &creds);
        if (r < 0 || sd_bus_creds_get_euid(creds, &uid) < 0)
                return "";

        snprintf(known_sender, sizeof(known_sender), "%s", strempty(sender));
        snprintf(text, sizeof(text), "%u", uid);
        return text;
}

int error_from_bus(Error *error, const sd_bus_error *bus_error) {
        const char *name = startswith(strempty(bus_error->name), BUS_ERROR_PREFIX);
        ErrorCode code = ERROR_DAEMON_UNREACHABLE;

        if (name)
                code = error_from_name(name);
        else if (sd_bus_error_has_names(bus_error, SD_BUS_ERROR_ACCESS_DENIED,
                                        SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED))
                code = ERROR_PERMISSION_DENIED;
        else if (sd_bus_error_has_name(bus_error, SD_BUS_ERROR_UNKNOWN_OBJECT))
                code = ERROR_NOT_FOUND;
        else if (sd_bus_error_has_name(bus_error, SD_BUS_ERROR_INVALID_ARGS))
                code = ERROR_INVALID_ARGUMENT;
        else if (sd_bus_error_has_name(bus_error, SD_BUS_ERROR_UNKNOWN_METHOD))
                code = ERROR_UNIMPLEMENTED;

        return error_set(error, code, "%s", strempty(bus_error->message));
}

char *bus_object_path(const char *prefix, const char *id) {
        char *path = NULL;

        (void) sd_bus_path_encode(prefix, id, &path);
        return must(path);
}

char *bus_object_id(const char *path, const char *prefix) {
        char *id = NULL;

        (void) sd_bus_path_decode(path, prefix, &id);
        return id ?: xstrdup("");
}

int bus_reply_json(sd_bus_message *call, Json *value) {
        _cleanup_free_ char *text = json_format_for_bus(value);

        return sd_bus_reply_method_return(call, "s", text);
}
