/* Looking into an agent's workspace. */

#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/client.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

typedef struct Visit {
        Client hub;
        char *hub_id;
        Json *arguments, *page;
} Visit;

static void visit_done(Visit *v) {
        client_done(&v->hub);
        free(v->hub_id);
        json_object_put(v->arguments);
        json_object_put(v->page);
}

static int visit_open(Visit *v, const Cli *cli, Error *error) {
        char id[NAME_SIZE];
        int r;

        if ((r = client_open(&v->hub, cli, &hub_service, error)) < 0 ||
            (r = agent_find(&v->hub, cli->operands[0], id, error)) < 0 ||
            (r = hub_choose_id(&v->hub, cli, id, &v->hub_id, error)) < 0)
                return r;

        v->arguments = json_new_object();
        json_set_string(v->arguments, "agent_id", id);
        json_set_string(v->arguments, "path", cli->operands[1]);
        return 0;
}

/* Returns 1 if another page follows. */
static int visit_turn_page(Visit *v, ToolId tool, const char *cursor, const char *next, Error *error) {
        json_object_put(TAKE_PTR(v->page));

        int r = hub_call_tool(&v->hub, v->hub_id, tool, v->arguments, &v->page, error);
        return r < 0 ? r : !!json_set(v->arguments, cursor, json_object_get(json_get(v->page, next)));
}

static void draw_files(Json *files) {
        static const Column columns[] = {
                { "TYPE" },
                { "BYTES", .is_number = true },
                { "MODIFIED", .dispensability = 1 },
                { "NAME" },
                { "POINTS TO", .width_min = 12, .is_optional = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);
        Json *file;

        for (size_t i = 0; (file = json_at(files, i)); i++)
                table_add(&table, (const char *[]) { json_get_string(file, "type"),
                                                     json_format(json_get(file, "bytes")),
                                                     json_get_string(file, "modified"),
                                                     json_get_string(file, "file_name"),
                                                     json_get_string(file, "link_target") });
        table_draw(&table, terminal_width(stdout), pen_stdout);
}

static int run_ls(const Cli *cli, Error *error) {
        _cleanup_json_ Json *files = json_new_array();
        _cleanup_(visit_done) Visit v = {};

        int r = visit_open(&v, cli, error);
        if (r < 0)
                return r;

        do {
                if ((r = visit_turn_page(&v, TOOL_LIST_FILES, "after", "next_after", error)) < 0)
                        return r;
                for (size_t i = 0; i < json_length(json_get(v.page, "files")); i++)
                        json_append(files, json_object_get(json_at(json_get(v.page, "files"), i)));
        } while (r > 0);

        json_set(v.page, "files", json_object_get(files));
        if (cli->json)
                print_json(v.page);
        else if (json_length(files) == 0)
                print_note("The directory is empty.");
        else
                draw_files(files);
        return 0;
}

const Verb verb_ls = { "ls",
                       "AGENT [PATH]",
                       "List a directory in an agent's workspace",
                       run_ls,
                       1,
                       2,
                       .details = "The agent's node needs --allow-inspection.\n" };

/* A terminal gets whole characters, so the start of one may stay in @pending. */
static int print_piece(Json *page, bool is_last, Buffer *pending, Error *error) {
        const char *hex = strempty(json_get_string(page, "text"));
        size_t size = strlen(hex) / 2;

        if (hex_decode(hex, buffer_reserve(pending, size), size) < 0)
                return malformed_reply(error);
        pending->size += size;

        Bytes piece = is_last ? buffer_bytes(pending) : text_whole_characters(buffer_bytes(pending));

        print_text(stdout, piece);
        buffer_consume(pending, piece.size);
        return flush_output(error);
}

static int run_cat(const Cli *cli, Error *error) {
        _cleanup_buffer_ Buffer pending = {};
        _cleanup_(visit_done) Visit v = {};
        uint64_t offset;
        int r;

        if (parse_unsigned(cli_option(cli, "offset") ?: "0", 0, INT64_MAX, &offset) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "--offset takes a number of bytes.");
        if ((r = visit_open(&v, cli, error)) < 0)
                return r;

        json_set_unsigned(v.arguments, "offset", offset);
        json_set_bool(v.arguments, "hex", !cli->json);

        for (int has_more = 1; has_more && r >= 0;) {
                if ((has_more = visit_turn_page(&v, TOOL_READ_FILE, "offset", "next_offset", error)) < 0)
                        return has_more;
                if (cli->json) {
                        print_json(v.page);
                        break;
                }
                r = print_piece(v.page, !has_more, &pending, error);
        }
        return r;
}

const Verb verb_cat = {
        "cat",
        "AGENT PATH",
        "Print a file in an agent's workspace",
        run_cat,
        2,
        2,
        OPTIONS({ "offset", "BYTES", "Start here" }),
        .details = "The agent's node needs --allow-inspection. A pipe or a file gets the exact bytes.\n"
                   "With --json it prints one page.\n"
};
