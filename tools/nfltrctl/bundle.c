#include "nfltrctl/bundle.h"
#include "base/fs.h"

#define PIECE_SIZE (4 * MIB)
#define TRIES_MAX 5

int open_scratch_file(Error *error) {
        _cleanup_free_ char *path =
                xasprintf("%s/nfltr-XXXXXX", getenv("TMPDIR")                      ?:
                                                     access("/var/tmp", W_OK) >= 0 ? "/var/tmp" :
                                                                                     "/tmp");
        int fd = mkostemp(path, O_CLOEXEC);

        if (fd < 0)
                return error_set_errno(error, errno, "Cannot create %s: %m. Set TMPDIR.", path);
        (void) unlink(path);
        return fd;
}

static int list_known_tips(Client *hub, const Git *git, const char *local_id, char ***ret, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_strv_ char **tips = NULL;

        int r = client_call(hub, (Method) { "ListBundles" }, &reply, error, "s", local_id);
        if (r < 0)
                return r;
        if (sd_bus_message_read_strv(reply, &tips) < 0)
                return malformed_reply(error);
        return git_known_commits(git, tips, ret, error);
}

/* Gives the commits that a bundle builds on. Returns 0 if @tips cover @commit, so that none is needed. */
static int find_bases(const Git *git, const char *commit, char *const *tips, char ***bases, Error *error) {
        _cleanup_strv_ char **arguments = strv_split("rev-list --boundary", " ");
        _cleanup_free_ char *listing = NULL;

        if (!tips)
                return 1;

        strv_add(&arguments, commit);
        STRV_FOREACH(tip, tips)
                strv_take(&arguments, xasprintf("^%s", *tip));
        int r = git_run(git, (const char *const *) arguments, &listing, error);
        if (r < 0)
                return r;

        for (const char *line = listing; (line = strstr(line, "\n-")); line += 2)
                strv_take(bases, xstrndup(line + 2, strlen(commit)));
        return !isempty(listing);
}

/* git bundle create would need a ref. The format is a header, and then a pack. */
static int write_bundle(const Git *git, const char *commit, char *const *bases, int fd, Error *error) {
        _cleanup_buffer_ Buffer header = {}, revisions = {};
        _cleanup_close_ int input = open_scratch_file(error);
        Git packer = *git;
        int r;

        if (input < 0)
                return input;

        buffer_printf(&header, strlen(commit) == 64 ? "# v3 git bundle\n@object-format=sha256\n" :
                                                      "# v2 git bundle\n");
        STRV_FOREACH(base, bases) {
                buffer_printf(&header, "-%s \n", *base);
                buffer_printf(&revisions, "^%s\n", *base);
        }
        buffer_printf(&header, "%s HEAD\n\n", commit);
        buffer_printf(&revisions, "%s\n", commit);

        if ((r = write_all(fd, buffer_bytes(&header))) < 0 ||
            (r = write_all(input, buffer_bytes(&revisions))) < 0 ||
            (r = errno_result(lseek(input, 0, SEEK_SET))) < 0)
                return error_set_errno(error, r, "Cannot write a temporary file: %m. Set TMPDIR.");

        packer.input_fd = input;
        return git_run_to(&packer,
                          GIT_ARGUMENTS("pack-objects", "--revs", "--thin", "--delta-base-offset", "--quiet",
                                        "--stdout"),
                          fd, error);
}

static int upload(Client *hub, const char *local_id, const char *tip, int fd, Error *error) {
        _cleanup_free_ uint8_t *piece = new0(uint8_t, PIECE_SIZE);
        uint64_t size = lseek(fd, 0, SEEK_END);

        if (size > BUNDLE_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "The commits take more than %zu MiB. Push them, and give the origin's URL.",
                                 BUNDLE_SIZE_MAX / MIB);

        for (uint64_t offset = 0; offset < size;) {
                _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
                _cleanup_message_ sd_bus_message *call = NULL;
                ssize_t n = pread(fd, piece, PIECE_SIZE, offset);

                if (n <= 0)
                        return error_set_errno(error, n < 0 ? errno : EIO,
                                               "Cannot read the bundle back: %m.");
                if (sd_bus_message_new_method_call(hub->bus, &call, HUB_BUS_NAME, HUB_PATH,
                                                   HUB_MANAGER_INTERFACE, "AppendBundle") < 0 ||
                    sd_bus_message_append(call, "sst", local_id, tip, offset) < 0 ||
                    sd_bus_message_append_array(call, 'y', piece, n) < 0 ||
                    sd_bus_message_append(call, "b", offset + n == size) < 0)
                        return error_set(error, ERROR_DAEMON_UNREACHABLE,
                                         "The hub hung up. Its log says why.");
                if (sd_bus_call(hub->bus, call, hub->call_timeout, &failure, NULL) < 0)
                        return error_from_bus(error, &failure);
                offset += n;
        }
        return 0;
}

static int send_once(Client *hub, const Git *git, const char *local_id, const char *commit, Error *error) {
        _cleanup_strv_ char **tips = NULL, **bases = NULL;
        _cleanup_close_ int fd = -1;
        int r;

        if ((r = list_known_tips(hub, git, local_id, &tips, error)) < 0 ||
            (r = find_bases(git, commit, tips, &bases, error)) <= 0 ||
            (r = fd = open_scratch_file(error)) < 0 || (r = write_bundle(git, commit, bases, fd, error)) < 0)
                return r;
        return upload(hub, local_id, commit, fd, error);
}

int bundle_send(Client *hub, const Git *git, const char *local_id, const char *commit, Error *error) {
        /* A hub that restarts in mid-upload gets the bundle from its start. */
        for (unsigned n = 1;; n++) {
                int r = send_once(hub, git, local_id, commit, error);

                if (r >= 0 || error->code != ERROR_DAEMON_UNREACHABLE || !hub->bus || n == TRIES_MAX)
                        return r;
        }
}
