#include <signal.h>

#include "base/text.h"
#include "nfltrctl/foreground.h"
#include "nfltrctl/paths.h"

/* For the signal handler. */
static char socket_path[SOCKET_PATH_SIZE];

void foreground_own_socket(const char *path) {
        STRING_COPY(socket_path, path);
}

void foreground_remove_socket(void) {
        if (socket_path[0])
                (void) unlink(socket_path);
}

/* The daemon ends the tunnel or share when this process is gone. */
static void on_signal(int number) {
        foreground_remove_socket();
        _exit(EXIT_SUCCESS);
}

int foreground_hold(const Cli *cli, Client *client, Request request, void *userdata, Error *error) {
        signal(SIGINT, on_signal);
        signal(SIGTERM, on_signal);
        if (signal(SIGHUP, on_signal) == SIG_IGN)
                signal(SIGHUP, SIG_IGN);

        for (;;) {
                _cleanup_close_ int notes = request(client, userdata, error);
                Note note;

                if (notes < 0 || flush_output(error) < 0)
                        return -EIO;

                /* A connection to the system bus would take one of the user's few. */
                client->bus = sd_bus_flush_close_unref(client->bus);
                while ((note = note_read(notes, error)) == NOTE_PROBLEM)
                        (void) cli_report(cli, error);
                if (note != NOTE_DAEMON_GONE)
                        return note == NOTE_ENDED ? 0 : -EIO;

                print_note("The %s has stopped. Waiting for it to come back.", client->service->daemon);
        }
}

/* The notes come on a descriptor, which SSH cannot hand over. */
int foreground_open(Client *client, const Cli *cli, const Service *preferred, Error *error) {
        if (!cli_option(cli, "persist") && cli_option(cli, "host"))
                return error_set(error, ERROR_INVALID_ARGUMENT, "With -H, `%s` needs --persist.",
                                 cli->verb->name);
        return tunnels_open(client, cli, preferred, error);
}

char *with_absolute_path(const char *typed) {
        _cleanup_free_ char *text = text_trimmed(typed);
        const char *path = startswith(text, UNIX_PREFIX);

        if (isempty(path))
                return TAKE_PTR(text);

        _cleanup_free_ char *absolute = path_absolute(path);
        return xasprintf(UNIX_PREFIX "%s", absolute);
}
