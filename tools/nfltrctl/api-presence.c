#include "net/proto-json.h"
#include "nfltrctl/relay-access.h"
#include "nfltrctl/table.h"
#include "presence.pb-c.h"

int api_presence(const Cli *cli, RelayAccess *relay, Error *error) {
        static const Column columns[] = { { "MACHINE" }, { "ROLE" }, {} };
        _cleanup_(table_done) Table table = table_new(columns);
        Presence__ListRequest request = PRESENCE__LIST_REQUEST__INIT;
        _cleanup_proto_ Presence__ListResponse *list = NULL;

        int r = relay_call(relay, "/nfltr.presence.v1.Presence/List", &request, 0,
                           &presence__list_response__descriptor, &list, error);
        if (r < 0)
                return r;

        _cleanup_json_ Json *json = proto_to_json(list);

        for (size_t i = 0; i < list->n_peers; i++)
                table_add(&table,
                          (const char *[]){ list->peers[i]->name, role_name((Role) list->peers[i]->role) });
        if (cli->json)
                print_json(json);
        else
                table_draw(&table, terminal_width(stdout), pen_stdout);
        return 0;
}
