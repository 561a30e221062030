/* The file "tunnels" in the state directory. */

#include "base/text.h"
#include "member/tunnel-private.h"

#define FILE_VERSION 1

Json *tunnel_describe(const Tunnel *t) {
        Json *entry = json_new_object();

        json_set_string(entry, "kind", (const char *[]) { "expose", "forward", "dial" }[t->kind]);
        json_set_string(entry, "machine", t->address.machine);
        json_set_string(entry, "service", t->address.service);
        if (t->kind == TUNNEL_FORWARD)
                json_set_string(entry, "listen", t->listen);
        if (t->kind == TUNNEL_EXPOSURE) {
                _cleanup_free_ char *target = target_format(&t->target), *allow = strv_join(t->allow, ",");

                json_set_string(entry, "target", target);
                json_set_string(entry, "allow", allow);
        }
        return entry;
}

int tunnels_save(const Tunnels *tunnels, Error *error) {
        _cleanup_json_ Json *file = json_new_object();
        char fleet[KEY_HEX_SIZE];
        const Tunnel *t;

        hex_encode(KEY_BYTES(tunnels->fleet_key), fleet);
        json_set_unsigned(file, "version", FILE_VERSION);
        json_set_string(file, "fleet", fleet);

        Json *entries = json_set(file, "tunnels", json_new_array());
        TAILQ_FOREACH(t, &tunnels->all, link)
                if (t->is_stored)
                        json_append(entries, tunnel_describe(t));

        Error cause;

        if (member_save_list(tunnels->member, "tunnels", bytes_from_string(json_format(file)), &cause) < 0)
                return error_set(error, cause.code, "%s Nothing has changed.", cause.message);
        return 0;
}

static const char *text_of(Json *entry, const char *key) {
        return strempty(json_get_string(entry, key));
}

static int restore(Tunnels *tunnels, Json *entry, Error *error) {
        bool is_forward = json_string_is(entry, "kind", "forward");
        ServiceAddress address = {};

        if (service_name_parse(text_of(entry, "service"), address.service, error) < 0 ||
            (is_forward ?
                     name_normalize(text_of(entry, "machine"), address.machine) < 0 :
                     !json_string_is(entry, "kind", "expose") || exposure_find(tunnels, address.service)))
                return error_set(error, ERROR_INVALID_ARGUMENT, "An entry has a bad kind or name.");

        _cleanup_(tunnel_freep) Tunnel *t =
                tunnel_new(tunnels, is_forward ? TUNNEL_FORWARD : TUNNEL_EXPOSURE, &address);

        if (is_forward ? socket_address_parse(text_of(entry, "listen"), "", &t->port.address, error) < 0 :
                         target_parse(text_of(entry, "target"), &t->target, error) < 0 ||
                                 allow_parse(text_of(entry, "allow"), &t->allow, error) < 0)
                return -EINVAL;

        if (is_forward)
                t->listen = socket_address_format(&t->port.address);
        TAKE_PTR(t)->is_stored = true;
        return 0;
}

int tunnels_parse(Tunnels *tunnels, Bytes text, Error *error) {
        _cleanup_json_ Json *file = NULL;
        Key fleet_key;

        if (json_parse(text, &file, error) < 0)
                return -EINVAL;

        Json *entries = json_get_typed(file, "tunnels", json_type_array);
        if (json_get_unsigned(file, "version") != FILE_VERSION || !entries ||
            hex_decode(text_of(file, "fleet"), fleet_key.bytes, KEY_SIZE) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "It is damaged, or from a newer nfltr.");
        if (!key_equal(&fleet_key, &tunnels->fleet_key) && json_length(entries) > 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "It was made in another fleet.");

        for (size_t i = 0; i < json_length(entries); i++)
                if (restore(tunnels, json_at(entries, i), error) < 0)
                        return -EINVAL;
        return 0;
}

static int parse_file(void *tunnels, Bytes text, Error *error) {
        return tunnels_parse(tunnels, text, error);
}

void tunnels_load(Tunnels *tunnels) {
        int r = member_load_list(tunnels->member, "tunnels", parse_file, tunnels);

        TAILQ_FOREACH_SAFE(t, &tunnels->all, link)
                if (r < 0)
                        tunnel_free(t);
                else if (t->kind == TUNNEL_FORWARD)
                        port_insist(&t->port);
}
