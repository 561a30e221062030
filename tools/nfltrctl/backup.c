#include <libgen.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "nfltrctl/archive.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

static bool is_set_up(const Layout *layout, const char *daemon) {
        _cleanup_free_ char *path =
                (layout->scope == SCOPE_DIRECTORY ? layout_state_path : layout_config_path)(layout, daemon);

        return access(path, F_OK) >= 0;
}

static int save_descriptor(int from, const char *directory, const char *name, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/%s", directory, name);
        _cleanup_close_ int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        ssize_t n = to;

        while (to >= 0 && (n = sendfile(to, from, NULL, 64 * MIB)) > 0)
                continue;
        return n < 0 ? error_set_errno(error, errno, "Cannot write %s: %m", path) : 0;
}

static int fetch_state(const Layout *layout, const Service *service, const Stage *stage, Error *error) {
        _cleanup_free_ char *directory = layout_state_path(&stage->layout, service->daemon);
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client client = {};
        const char *name;
        int fd, r;

        client_open_at(&client, layout, service);
        client.call_timeout = USEC_PER_HOUR;
        if ((r = client_call(&client, (Method) { "Backup" }, &reply, error, "")) < 0)
                return r;
        if ((r = make_directory(directory, 0700)) < 0)
                return error_set_errno(error, r, "Cannot create %s: %m", directory);

        (void) sd_bus_message_enter_container(reply, 'a', "(sh)");
        while ((r = sd_bus_message_read(reply, "(sh)", &name, &fd)) > 0 && name_is_valid(name))
                if (save_descriptor(fd, directory, name, error) < 0)
                        return -EIO;
        return r != 0 ? malformed_reply(error) : copy_config(layout, &stage->layout, service->daemon, error);
}

static int save_listener(const Layout *layout, const Stage *stage, Error *error) {
        _cleanup_free_ char *listener = units_relay_listener(layout),
                            *path = xasprintf("%s/relay.listen", stage->layout.config);

        int r = listener ? write_file(path, bytes_from_string(listener), 0644) : 0;
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 0;
}

/* An older backup of that name stays until this one is whole. */
static int pack_to_file(const Stage *stage, const char *path, const char *directory, Error *error) {
        _cleanup_free_ char *temporary = xasprintf("%s.XXXXXX", path);
        _cleanup_close_ int fd = mkostemp(temporary, O_CLOEXEC),
                            parent = open(directory, O_RDONLY | O_CLOEXEC);

        int r = fd < 0 ? 0 : stage_pack(stage, fd, error);
        if (r >= 0 && (fd < 0 || fsync(fd) < 0 || rename(temporary, path) < 0 || fsync(parent) < 0))
                r = error_set_errno(error, errno, "Cannot write %s: %m", path);
        if (r < 0 && fd >= 0)
                (void) unlink(temporary);
        return r;
}

static int pack_to_output(const Stage *stage, Error *error) {
        keep_output_private();
        return stage_pack(stage, STDOUT_FILENO, error);
}

static int choose_layout(const Cli *cli, Layout *ret, Error *error) {
        int r = cli_layout(cli, archive_wants(cli, &hub_service) ? "hub" : "relay", ret, error);

        if (r < 0 || is_set_up(ret, "hub") || !archive_wants(cli, &relay_service))
                return r;
        layout_done(ret);
        return cli_layout(cli, "relay", ret, error);
}

static int run_backup(const Cli *cli, Error *error) {
        const char *path = *cli->operands;
        bool is_piped = streq(path, "-");
        _cleanup_free_ char *copy = xstrdup(path);
        const char *directory = is_piped ? "/var/tmp" : dirname(copy);
        _cleanup_json_ Json *result = json_new_object();
        Json *saved = json_set(result, "daemons", json_new_array());
        _cleanup_(layout_done) Layout layout = {};
        _cleanup_(stage_done) Stage stage = {};
        struct stat st;
        int r;

        if (is_piped && (isatty(STDOUT_FILENO) || cli->json))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "With -, standard output is the backup. Redirect it, and leave --json out.");
        if (!is_piped && lstat(path, &st) >= 0 && !S_ISREG(st.st_mode))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is not a regular file. Name one, or give - for standard output.", path);
        if ((r = archive_check_options(cli, error)) < 0 || (r = choose_layout(cli, &layout, error)) < 0 ||
            (r = stage_open(&stage, directory, error)) < 0)
                return r;

        for (const Service *const *s = archived_services; *s; s++) {
                if (!archive_wants(cli, *s) || !is_set_up(&layout, (*s)->daemon))
                        continue;
                if ((r = fetch_state(&layout, *s, &stage, error)) < 0 ||
                    (*s == &relay_service && (r = save_listener(&layout, &stage, error)) < 0))
                        return r;
                json_append(saved, json_new_text(bytes_from_string((*s)->daemon)));
        }
        if (json_length(saved) == 0)
                return error_set(error, ERROR_NOT_FOUND,
                                 "No %s is set up here. Run this on its machine, as its user.",
                                 cli_option(cli, "only") ?: "hub or relay");

        if ((r = is_piped ? pack_to_output(&stage, error) : pack_to_file(&stage, path, directory, error)) <
            0)
                return r;

        if (cli->json)
                print_json(result);
        else
                print_note("Backed up the %s. The file holds private keys: keep it safe, and on another "
                           "machine.",
                           json_length(saved) > 1 ? "relay and the hub" :
                                                    json_object_get_string(json_at(saved, 0)));
        return 0;
}

const Verb verb_backup = {
        "backup",
        "FILE|-",
        "Save this machine's hub and relay while they run",
        run_backup,
        1,
        1,
        OPTIONS(ONLY_OPTION),
        .details = "The file holds their keys, databases and configuration, unencrypted. An owner's holds\n"
                   "the fleet key. With -, it goes to standard output.\n",
};
