#include <signal.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "base/program.h"
#include "nfltrctl/archive.h"
#include "nfltrctl/paths.h"

const Service *const archived_services[] = { &relay_service, &hub_service, NULL };

/* The stage holds keys, so it has to go even if this command is interrupted or killed. */
static int start_sweeper(Stage *stage) {
        sigset_t all, before;
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;

        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, &before);
        stage->sweeper = errno_result(fork());
        if (stage->sweeper == 0) {
                safe_close(ends[1]);
                _exit(read(ends[0], &(char) { 0 }, 1) < 0 || remove_tree(stage->path) < 0);
        }
        sigprocmask(SIG_SETMASK, &before, NULL);

        safe_close(ends[0]);
        stage->lifeline = stage->sweeper < 0 ? safe_close(ends[1]) : ends[1];
        return stage->sweeper;
}

int stage_open(Stage *stage, const char *parent, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/.nfltr-backup-XXXXXX", parent);

        if (!mkdtemp(path))
                return error_set_errno(error, errno, "Cannot write in %s: %m", parent);

        stage->path = TAKE_PTR(path);

        int r = start_sweeper(stage);
        if (r < 0) {
                (void) rmdir(stage->path);
                return error_set_errno(error, r, "Cannot start a process: %m");
        }
        return layout_init(&stage->layout, SCOPE_DIRECTORY, stage->path, error);
}

void stage_done(Stage *stage) {
        if (stage->sweeper > 0) {
                safe_close(stage->lifeline);
                (void) TEMP_FAILURE_RETRY(waitpid(stage->sweeper, NULL, 0));
        }
        free(stage->path);
        layout_done(&stage->layout);
}

static bool run_tar(const Stage *stage, char *const *argv, int in, int out) {
        return program_succeeds(&(Program) { argv, .directory = stage->path,
                                             .fds = { in, out, FD_INHERIT, FD_INHERIT },
                                             .searches_path = true });
}

int stage_pack(const Stage *stage, int fd, Error *error) {
        _cleanup_free_ char *format = xasprintf("%s/format", stage->path);

        if (write_file(format, bytes_from_string(ARCHIVE_FORMAT), 0644) < 0 ||
            !run_tar(stage, (char *[]) { "tar", "--create", "--gzip", "--file=-", ".", NULL }, FD_NULL, fd))
                return error_set(error, ERROR_INTERNAL,
                                 "tar could not write the backup. Is there room for it?");
        return 0;
}

int stage_unpack(const Stage *stage, int fd, const char *name, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/format", stage->path);
        _cleanup_buffer_ Buffer format = {};

        /* Without --ignore-zeros, damage can pass for the end, and gzip never gets to its checksum. */
        if (!run_tar(stage,
                     (char *[]) { "tar", "--extract", "--gzip", "--file=-", "--ignore-zeros",
                                  "--no-same-owner", "--no-overwrite-dir", NULL },
                     fd, FD_NULL))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s is damaged or cut short, or there is no room to unpack it. Nothing was changed.",
                        name);
        if (read_file(path, KIB, &format) < 0 || !streq(buffer_string(&format), ARCHIVE_FORMAT))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is not from `nfltrctl backup`, or is from a newer one.", name);
        return 0;
}

int archive_check_options(const Cli *cli, Error *error) {
        if (archive_wants(cli, &hub_service) || archive_wants(cli, &relay_service))
                return 0;
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "--only takes hub or relay. A node has nothing to back up: join it again.");
}

bool archive_wants(const Cli *cli, const Service *service) {
        return !cli_option(cli, "only") || strcaseeq(cli_option(cli, "only"), service->daemon);
}

static int copy_file(const char *from, const char *to, Error *error) {
        _cleanup_free_ char *directory = xstrndup(to, strrchr(to, '/') - to);
        _cleanup_buffer_ Buffer text = {};

        /* Whatever its mode was, a system unit's user must be able to read it. It holds no secret. */
        int r = read_file(from, MIB, &text);
        if (r >= 0 && (r = make_directory(directory, 0755)) >= 0)
                r = write_file(to, buffer_bytes(&text), 0644);
        return r < 0 ? error_set_errno(error, r, "Cannot copy %s to %s: %m", from, to) : 0;
}

int copy_config(const Layout *from, const Layout *to, const char *daemon, Error *error) {
        _cleanup_free_ char *pattern = xasprintf("%s.conf{,.d/*.conf}", daemon);
        _cleanup_strv_ char **paths = paths_matching(from->config, pattern);

        STRV_FOREACH(path, paths) {
                _cleanup_free_ char *target = xasprintf("%s%s", to->config, *path + strlen(from->config));
                int r = copy_file(*path, target, error);

                if (r < 0)
                        return r;
        }
        return 0;
}
