#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/share.h"
#include "nfltrctl/table.h"
#include "nfltrctl/tunnel-client.h"
#include "nfltrctl/verbs.h"

int shares_fetch(Client *member, Json **ret, Error *error) {
        return client_call_json(member, SHARES_METHOD("ListShares"), ret, error, "");
}

static void add_row(Table *table, Json *share) {
        _cleanup_free_ char *left =
                format_duration(json_get_unsigned(share, "expires_in_ms") * USEC_PER_MSEC);
        Json *allowed = json_get(share, "allowed_addresses");
        _cleanup_strv_ char **guards = NULL;

        if (json_get_string(share, "scheme"))
                strv_add(&guards, json_get_string(share, "scheme"));
        for (size_t i = 0; i < json_length(allowed); i++)
                strv_add(&guards, strempty(json_object_get_string(json_at(allowed, i))));

        _cleanup_free_ char *access = strv_join(guards, " ");

        table_add(table, (const char *[]) { json_get_string(share, "url"), json_get_string(share, "target"),
                                            json_get_bool(share, "served") ? "connected" : "away", left,
                                            guards ? access : "anyone", json_get_string(share, "problem") });
}

static int collect(Client *member, const Cli *cli, Json *all, Error *error) {
        _cleanup_json_ Json *shares = NULL;

        int r = shares_fetch(member, &shares, error);
        for (size_t i = 0; i < json_length(shares); i++)
                json_append(all, json_object_get(json_at(shares, i)));
        return r;
}

static int list_shares(const Cli *cli, Error *error) {
        static const Column columns[] = {
                { "URL" },
                { "TARGET" },
                { "STATE", .is_state = true },
                { "LEFT", .dispensability = 1 },
                { "ACCESS", .width_min = 8, .dispensability = 2 },
                { "PROBLEM", .width_min = 12, .dispensability = 3, .is_optional = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = json_new_object();
        Json *shares = json_set(result, "shares", json_new_array());

        int r = tunnels_visit(cli, collect, shares, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < json_length(shares); i++)
                add_row(&table, json_at(shares, i));

        table_print(&table, cli, result, "This machine has no shares. `nfltrctl share PORT` makes one.");
        return 0;
}

/* What one daemon does not have, the other may. */
static int remove_share(Client *member, const Cli *cli, Json *result, Error *error) {
        _cleanup_free_ char *name = text_trimmed(cli_option(cli, "remove"));

        if (json_get_unsigned(result, "removed") > 0)
                return 0;

        int r = client_call(member, SHARES_METHOD("RemoveShare"), NULL, error, "s", name);

        json_set_unsigned(result, "removed", r >= 0);
        return r < 0 && error->code != ERROR_NOT_FOUND ? r : 0;
}

static int run_shares(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = json_new_object();

        if (!cli_option(cli, "remove"))
                return list_shares(cli, error);

        int r = tunnels_visit(cli, remove_share, result, error);
        if (r < 0)
                return r;
        if (json_get_unsigned(result, "removed") == 0)
                return error_set(error, ERROR_NOT_FOUND,
                                 "That names no single share of this machine. Give its URL, or at least six "
                                 "characters of its name. See `nfltrctl shares`.");
        if (cli->json)
                print_json(result);
        else
                print_note("Removed 1 share.");
        return 0;
}

const Verb verb_shares = {
        "shares",
        "",
        "List this machine's shares, or remove one",
        run_shares,
        0,
        0,
        OPTIONS({ "remove", "NAME", "Its URL, or the first six characters of its name" }, AS_OPTION),
        .details = "Removing a share cuts its visitors.\n",
};
