/* Claude Code runs this in the background whenever a session goes idle. Exit status 2 wakes the session. */

#include <inttypes.h>

#include "base/fs.h"
#include "nfltrctl/inbox.h"
#include "nfltrctl/verbs.h"

#define EXIT_WAKE 2
#define INPUT_SIZE_MAX (32 * MIB)
#define FIND_TIMEOUT (2 * USEC_PER_SEC)

/* Bytes of the session's file, as locks. */
enum {
        LOCK_WATCHER,
        LOCK_NEXT
};

static int lock(int fd, int command, short type, off_t byte) {
        return fcntl(fd, command, &(struct flock) { .l_type = type, .l_start = byte, .l_len = 1 });
}

/* The file holds the last seq that woke the session. Every turn's end starts a hook, so one watches, one
 * stands by in case that one is just leaving, and the others have nothing to do. */
static int become_watcher(const char *session_id) {
        _cleanup_free_ char *directory =
                isempty(getenv("XDG_RUNTIME_DIR")) ?
                        xasprintf("%s/.cache/nfltr-wake", strempty(getenv("HOME"))) :
                        xasprintf("%s/nfltr-wake", getenv("XDG_RUNTIME_DIR"));
        char name[NAME_SIZE];

        name_derive(session_id, "", name);
        (void) make_directory(directory, 0700);

        _cleanup_free_ char *path = xasprintf("%s/%s", directory, name);
        _cleanup_close_ int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

        if (fd < 0 || lock(fd, F_SETLK, F_WRLCK, LOCK_NEXT) < 0 ||
            lock(fd, F_SETLKW, F_WRLCK, LOCK_WATCHER) < 0 || lock(fd, F_SETLK, F_UNLCK, LOCK_NEXT) < 0)
                return -errno;
        return TAKE_FD(fd);
}

/* Ids and states only: a hook's words reach the model without a frame. */
static void print_reminder(Json *completions) {
        const char *heading = "nfltr agents have ended:";
        _cleanup_strv_ char **said = NULL;
        Json *entry;

        for (size_t i = 0; (entry = json_at(completions, i)); i++)
                if (json_get(entry, "agent_id"))
                        fprintf(stderr, "%s %s (%s)", EXCHANGE(heading, ""),
                                json_get_string(entry, "agent_id"),
                                strempty(json_get_string(entry, "state")));
        fputs(isempty(heading) ? ". " : "", stderr);

        for (size_t i = 0; (entry = json_at(completions, i)); i++) {
                _cleanup_free_ char *sentence =
                        xasprintf("The nfltr %s %s has an event. ", strempty(json_get_string(entry, "kind")),
                                  strempty(json_get_string(entry, "source")));

                if (json_get(entry, "source") && !strv_contains(said, sentence)) {
                        fputs(sentence, stderr);
                        strv_add(&said, sentence);
                }
        }
        fputs("Call wait_for_agents for their results.\n", stderr);
}

static int watch(Client *hub, const char *hub_id, int fd, Error *error) {
        uint64_t seq = 0;

        (void) !pread(fd, &seq, sizeof(seq), 0);
        hub->call_timeout = WAIT_TIMEOUT_MAX_MS * USEC_PER_MSEC + USEC_PER_MINUTE;

        for (;;) {
                _cleanup_json_ Json *inbox = NULL;

                if (inbox_peek(hub, hub_id, seq, WAIT_TIMEOUT_MAX_MS, &inbox, error) < 0)
                        return EXIT_SUCCESS;

                Json *completions = json_get(inbox, "undelivered");
                if (json_length(completions) > 0) {
                        seq = json_get_unsigned(json_at(completions, json_length(completions) - 1), "seq");
                        if (pwrite(fd, &seq, sizeof(seq), 0) != sizeof(seq))
                                return EXIT_SUCCESS;
                        print_reminder(completions);
                        return EXIT_WAKE;
                }
                if (json_get_unsigned(inbox, "pending_count") + json_get_unsigned(inbox, "source_count") ==
                    0)
                        return EXIT_SUCCESS;
        }
}

/* It runs in every session, most of which know nothing of nfltr, so no failure is worth a word. */
static int run_wake_hook(const Cli *cli, Error *error) {
        _cleanup_buffer_ Buffer text = {};
        _cleanup_json_ Json *input = NULL;
        _cleanup_client_ Client hub = {};
        _cleanup_free_ char *hub_id = NULL;

        if (read_all(STDIN_FILENO, INPUT_SIZE_MAX, &text) < 0 ||
            json_parse(buffer_bytes(&text), &input, error) < 0 ||
            isempty(json_get_string(input, "session_id")) || client_open(&hub, cli, &hub_service, error) < 0)
                return EXIT_SUCCESS;

        const char *session_id = json_get_string(input, "session_id");
        usec_t patience = EXCHANGE(hub.patience, 0);

        hub.call_timeout = FIND_TIMEOUT;
        if (client_call_string(&hub, (Method) { "FindSession" }, &hub_id, error, "s", session_id) < 0 ||
            isempty(hub_id))
                return EXIT_SUCCESS;
        hub.patience = patience;

        _cleanup_close_ int fd = become_watcher(session_id);
        return fd < 0 ? EXIT_SUCCESS : watch(&hub, hub_id, fd, error);
}

const Verb verb_wake_hook = { "wake-hook",   "", "What Claude Code runs after install-hook",
                              run_wake_hook, 0,  0 };
