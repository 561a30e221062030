#include "base/bus.h"
#include "base/alloc.h"

int bus_reply_error(sd_bus_message *call, const Error *error) {
        _cleanup_free_ char *name = xasprintf(BUS_ERROR_PREFIX "%s", error_name(error->code));

        (void) sd_bus_reply_method_error(call, &SD_BUS_ERROR_MAKE_CONST(name, error->message));
        return 1;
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
