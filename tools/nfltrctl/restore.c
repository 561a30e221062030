#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "nfltrctl/archive.h"
#include "nfltrctl/bring-up.h"
#include "nfltrctl/network-setup.h"
#include "nfltrctl/packages.h"
#include "nfltrctl/units.h"
#include "nfltrctl/verbs.h"

static bool has_file(const Layout *layout, const char *daemon, const char *name) {
        _cleanup_free_ char *path = xasprintf("%s/%s/%s", layout->state, daemon, name);

        return access(path, F_OK) >= 0;
}

static bool is_chosen(const Cli *cli, const Stage *stage, const Service *service) {
        return archive_wants(cli, service) && has_file(&stage->layout, service->daemon, ".");
}

/* A hub that has never joined has nothing to lose. */
static int check_target(const Cli *cli, const Layout *layout, const Service *service, Error *error) {
        _cleanup_free_ char *path = layout_state_path(layout, service->daemon);
        _cleanup_close_ int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        if (layout->scope == SCOPE_DIRECTORY && fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0)
                return error_set(error, ERROR_ALREADY_EXISTS,
                                 "The %s in %s is running. End `nfltrctl up` first.", service->daemon, path);
        if (!cli_option(cli, "force") &&
            has_file(layout, service->daemon, service == &hub_service ? "identity" : "relay.db"))
                return error_set(error, ERROR_ALREADY_EXISTS,
                                 "This machine has a %s already, in %s. With --force, that is moved aside.",
                                 service->daemon, path);
        return 0;
}

/* systemd gives the directory to the daemon's user when it starts. */
static int replace_state(const Stage *stage, const Layout *layout, const char *daemon, Error *error) {
        _cleanup_free_ char *from = layout_state_path(&stage->layout, daemon),
                            *to = layout_state_path(layout, daemon),
                            *aside = xasprintf("%s.replaced-%s", to, stage->path + strlen(stage->path) - 6);
        _cleanup_close_ int fd = open(layout->state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        if (syncfs(fd) < 0)
                return error_set_errno(error, errno, "Cannot sync %s: %m", layout->state);

        if (rename(to, aside) >= 0) {
                print_note("The %s's old state and configuration are in %s. Delete that once all is well.",
                           daemon, aside);
                if (copy_config(layout, &(Layout) { .config = aside }, daemon, error) < 0)
                        print_note("%s", error->message);
        }
        if (rename(from, to) < 0 || fsync(fd) < 0)
                return error_set_errno(error, errno, "Cannot create %s: %m", to);
        return 0;
}

/* Without a listener of its own, it is from `up` and stays on loopback, or had the socket unit's default. */
static int start_relay(const Stage *stage, const Layout *layout, const ConfigFile *config, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/relay.listen", stage->layout.config),
                            *address = config_file_get(config, "Address");
        _cleanup_buffer_ Buffer listener = {};

        if (read_file(path, KIB, &listener) >= 0)
                return relay_bring_up(layout, config, buffer_string(&listener), error);
        return relay_bring_up(layout, config, startswith(strempty(address), "127.") ? address : NULL, error);
}

static int restore(const Stage *stage, const Layout *layout, const Service *service, Error *error) {
        const char *daemon = service->daemon;
        bool is_relay = service == &relay_service;
        _cleanup_free_ char *stop = xasprintf("stop nfltr-%s.service nfltr-%s.socket %s", daemon, daemon,
                                              is_relay ? "nfltr-relay-control.socket" : "");
        _cleanup_(config_file_done) ConfigFile config = {};
        int r;

        if ((r = units_control(layout, stop, error)) < 0 ||
            (r = replace_state(stage, layout, daemon, error)) < 0 ||
            (r = copy_config(&stage->layout, layout, daemon, error)) < 0 ||
            (r = config_file_open(&config, layout, daemon, error)) < 0)
                return r;
        return is_relay ? start_relay(stage, layout, &config, error) :
                          daemon_bring_up(layout, &config, error);
}

/* Beside its destination, so that a rename puts it there. */
static int unpack(const char *path, const Layout *layout, Stage *ret, Error *error) {
        _cleanup_close_ int fd = streq(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

        if (fd < 0)
                return negative(
                        error_set_full(error, ERROR_INVALID_ARGUMENT, errno, "Cannot read %s: %m", path));

        (void) make_directory(layout->state, 0755);
        int r = stage_open(ret, layout->state, error);
        return r < 0 ? r : stage_unpack(ret, fd, streq(path, "-") ? "The input" : path, error);
}

static int run_restore(const Cli *cli, Error *error) {
        _cleanup_json_ Json *result = json_new_object();
        Json *restored = json_set(result, "daemons", json_new_array());
        _cleanup_(layout_done) Layout layout = {};
        _cleanup_(stage_done) Stage stage = {};
        int r;

        /* The daemons' users must get into the directories of drop-ins. */
        umask(0022);
        if (cli_option(cli, "dir"))
                (void) make_directory(cli_option(cli, "dir"), 0755);
        if ((r = archive_check_options(cli, error)) < 0 || (r = cli_layout(cli, NULL, &layout, error)) < 0 ||
            (r = units_prepare(&layout, error)) < 0 ||
            (r = unpack(*cli->operands, &layout, &stage, error)) < 0)
                return r;

        for (const Service *const *s = archived_services; *s; s++)
                if (is_chosen(cli, &stage, *s) && ((r = packages_require((*s)->daemon, error)) < 0 ||
                                                   (r = check_target(cli, &layout, *s, error)) < 0))
                        return r;
        if (is_chosen(cli, &stage, &hub_service) && (r = network_adopt(&layout, error)) < 0)
                return r;

        for (const Service *const *s = archived_services; *s; s++) {
                if (!is_chosen(cli, &stage, *s))
                        continue;
                if ((r = restore(&stage, &layout, *s, error)) < 0)
                        return r;
                json_append(restored, json_new_text(bytes_from_string((*s)->daemon)));
                print_note("Restored the %s.", (*s)->daemon);
        }
        if (json_length(restored) == 0)
                return error_set(error, ERROR_NOT_FOUND, "The backup holds no %s.",
                                 cli_option(cli, "only") ?: "daemon");

        units_linger(&layout);
        if (cli->json)
                print_json(result);
        return 0;
}

const Verb verb_restore = {
        "restore",
        "FILE|-",
        "Set up a hub and a relay from a backup",
        run_restore,
        1,
        1,
        OPTIONS(ONLY_OPTION, { "force", NULL, "Move this machine's own hub or relay aside" }),
        .details = "As root it enables system units, and otherwise user units, whichever the backup came "
                   "from.\n"
                   "The original must no longer run. Turns that were queued are not started.\n",
};
