/* Scripts' keys, and presence. */

#include "nfltrctl/relay-verbs.h"
#include "base/fs.h"
#include "base/parse.h"
#include "nfltrctl/client.h"
#include "nfltrctl/self.h"
#include "nfltrctl/table.h"
#include "nfltrctl/verbs.h"

int run_at_relay(const Cli *cli, Error *error) {
        return hand_over(cli, "nfltr-api", error);
}

static int save_key(int fd, const char *path, const char *name, const char *text, Error *error) {
        int r = write_all(fd, bytes_from_string(text));

        if (r < 0 || (r = errno_result(fsync(fd))) < 0)
                return error_set_errno(error, r,
                                       "Cannot write %s: %m. Run `nfltrctl revoke %s` and try again.", path,
                                       name);
        return 0;
}

static int run_key_add(const Cli *cli, Error *error) {
        const char *name = *cli->operands, *path = cli_option(cli, "output");
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_client_ Client hub = {};
        _cleanup_free_ char *text = NULL;
        _cleanup_close_ int fd = -1;
        int r;

        /* First, since a key is shown only once. */
        if (path && (fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
                return negative(error_set_full(error, ERROR_INVALID_ARGUMENT, errno,
                                               "Cannot create %s: %m. Name a new file.", path));

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call_string(&hub, (Method) { "CreateKey" }, &text, error, "s", name)) < 0 ||
            (path && (r = save_key(fd, path, name, text, error)) < 0)) {
                if (path)
                        (void) unlink(path);
                return r;
        }

        if (!path)
                keep_output_private();
        json_set_string(result, path ? "path" : "key_file", path ?: text);
        if (cli->json)
                print_json(result);
        else if (!path)
                print_text(stdout, bytes_from_string(text));
        print_note("This is the only copy. `nfltrctl revoke %s` ends it.", name);
        return 0;
}

const Verb verb_key_add = {
        "key add",
        "NAME",
        "Make a script's key to the relay's mailboxes, presence and blobs",
        run_key_add,
        1,
        1,
        OPTIONS({ "output", "FILE", "Create this file, with mode 0600, rather than print the key", 'o' }),
        .details = "Run it on the owner. The file has the relay's address and pin too, and serves both\n"
                   "`nfltrctl --key-file FILE` and `curl -K FILE`.\n",
};

static int run_key_list(const Cli *cli, Error *error) {
        static const Column columns[] = { { "NAME" }, { "AGE" }, {} };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_json_ Json *result = json_new_object();
        Json *list = json_set(result, "keys", json_new_array());
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client hub = {};
        const char *name;
        usec_t created;
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "ListKeys" }, &reply, error, "")) < 0)
                return r;

        (void) sd_bus_message_enter_container(reply, 'a', "(st)");
        while (sd_bus_message_read(reply, "(st)", &name, &created) > 0) {
                _cleanup_free_ char *age = format_duration(usec_until(clock_now(CLOCK_REALTIME), created));
                Json *entry = json_append(list, json_new_object());

                json_set_string(entry, "name", name);
                json_set_unsigned(entry, "created_unix_ms", created / USEC_PER_MSEC);
                table_add(&table, (const char *[]) { name, created > 0 ? age : NULL });
        }

        table_print(&table, cli, result, "No script has a key. `nfltrctl key add NAME` makes one.");
        return 0;
}

const Verb verb_key_list = { "key list", "", "List the scripts that have keys", run_key_list, 0, 0 };

const Verb verb_presence = {
        "presence",
        "",
        "List the machines that are connected to the relay",
        run_at_relay,
        0,
        0,
        OPTIONS({ "label", "K=V", "Only those with this label; repeats" }, KEY_FILE_OPTION),
        .details = "This is the relay's word. `nfltrctl nodes` shows what the hub places turns by.\n",
};
