#include "base/parse.h"
#include "net/proto-json.h"
#include "nfltrctl/relay-access.h"
#include "nfltrctl/table.h"
#include "presence.pb-c.h"

static int make_request(const Cli *cli, Presence__ListRequest **ret, Error *error) {
        _cleanup_json_ Json *json = json_new_object();
        Json *labels = json_set(json, "labels", json_new_object());
        _cleanup_buffer_ Buffer encoded = {};

        STRV_FOREACH(option, cli->options) {
                const char *pair = startswith(*option, "label=");
                _cleanup_free_ char *value = NULL;
                char key[NAME_SIZE];

                if (pair && (parse_pair(pair, key, &value) < 0 || json_get(labels, key)))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "--label takes KEY=VALUE, and each key once.");
                if (pair)
                        json_set(labels, key, json_new_text(bytes_from_string(value)));
        }

        if (proto_put_json(&encoded, &presence__list_request__descriptor, json, error) < 0)
                return -EINVAL;
        *ret = must(proto_unpack(&presence__list_request__descriptor, buffer_bytes(&encoded)));
        return 0;
}

static void add_row(Table *table, const Presence__Peer *peer) {
        _cleanup_buffer_ Buffer labels = {};

        for (size_t i = 0; i < peer->n_labels; i++)
                buffer_printf(&labels, "%s%s=%s", i > 0 ? "," : "", peer->labels[i]->key,
                              peer->labels[i]->value);
        table_add(table,
                  (const char *[]) { peer->name, role_name((Role) peer->role), buffer_string(&labels) });
}

int api_presence(const Cli *cli, RelayAccess *relay, Error *error) {
        static const Column columns[] = {
                { "MACHINE" }, { "ROLE" }, { "LABELS", 10, .is_optional = true }, {}
        };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_proto_ Presence__ListRequest *request = NULL;
        _cleanup_json_ Json *result = json_new_object();
        Json *peers = json_set(result, "peers", json_new_array());

        int r = make_request(cli, &request, error);
        if (r < 0)
                return r;

        do {
                _cleanup_proto_ Presence__ListResponse *list = NULL;

                r = relay_call(relay, "/nfltr.presence.v1.Presence/List", request, 0,
                               &presence__list_response__descriptor, &list, error);
                if (r < 0)
                        return r;

                for (size_t i = 0; i < list->n_peers; i++)
                        if (cli->json)
                                json_append(peers, proto_to_json(list->peers[i]));
                        else
                                add_row(&table, list->peers[i]);
                if (request->page == 0)
                        json_set_string(result, "cursor", list->cursor);
                request->page = list->next_page;
        } while (request->page != 0);

        if (cli->json)
                print_json(result);
        else
                table_draw(&table, terminal_width(stdout), pen_stdout);
        return 0;
}
