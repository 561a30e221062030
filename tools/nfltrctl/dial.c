#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "nfltrctl/tunnel-client.h"
#include "nfltrctl/verbs.h"

#define CHUNK_SIZE (128 * KIB)

/* Static, since the thread may still wait for input while the process exits. */
static struct {
        int stream, notes;
        atomic_int input_errno;
} dial;

/* Whoever shares a descriptor with us may have made it non-blocking. */
static bool may_retry(int fd, short events) {
        return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd) { fd, events }, 1, -1) >= 0);
}

/* Until @from ends. Returns 0, or the errno of a read, or the negative errno of a write. */
static int pump(int from, int to) {
        uint8_t chunk[CHUNK_SIZE];

        for (;;) {
                ssize_t size = read(from, chunk, sizeof(chunk));
                if (size == 0 || (size < 0 && !may_retry(from, POLLIN)))
                        return size == 0 ? 0 : errno;

                for (ssize_t done = 0; done < size;) {
                        ssize_t n = write(to, chunk + done, size - done);
                        if (n < 0 && !may_retry(to, POLLOUT))
                                return -errno;
                        done += MAX(n, (ssize_t) 0);
                }
        }
}

/* A thread, so that neither direction waits for the other, whatever standard input and output are. */
static void *send_input(void *userdata) {
        int r = pump(STDIN_FILENO, dial.stream);

        if (r == 0)
                (void) shutdown(dial.stream, SHUT_WR);
        else if (r > 0) {
                /* That cuts the session, so the other end never takes a part for the whole. */
                dial.input_errno = r;
                (void) shutdown(dial.notes, SHUT_WR);
        }
        return NULL;
}

static void end_output(void) {
        _cleanup_close_ int null = open("/dev/null", O_WRONLY | O_CLOEXEC);

        (void) shutdown(STDOUT_FILENO, SHUT_WR);
        (void) dup2(null, STDOUT_FILENO);
}

static int carry(Error *error) {
        pthread_t thread;

        int r = pthread_create(&thread, NULL, send_input, NULL) ?: pthread_detach(thread);
        if (r != 0)
                return error_set_errno(error, r, "Cannot start a thread: %m");

        r = pump(dial.stream, STDOUT_FILENO);
        if (r < 0)
                return error_set_errno(error, r, "Cannot write the output: %m");

        /* ssh kills us once the output ends, so a cut is told first. Its note is there by now. */
        if (poll(&(struct pollfd) { dial.notes, POLLIN }, 1, 0) > 0)
                (void) atexit(end_output);
        else
                end_output();
        /* Nobody should have to type Ctrl-D at a service that has hung up. */
        if (isatty(STDIN_FILENO))
                (void) shutdown(dial.stream, SHUT_WR);

        Note note = note_read(dial.notes, error);
        if (dial.input_errno != 0)
                return error_set_errno(error, dial.input_errno, "Cannot read the input: %m");
        return note == NOTE_ENDED ? 0 : -EIO;
}

static int open_session(const Cli *cli, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_client_ Client client = {};

        if (cli_require_local(cli, error) < 0 || tunnels_open(&client, cli, &hub_service, error) < 0 ||
            client_call(&client, tunnel_method("Dial"), &reply, error, "s", *cli->operands) < 0 ||
            (dial.stream = reply_take_fd(reply, error)) < 0 ||
            (dial.notes = reply_take_fd(reply, error)) < 0)
                return -EIO;
        return 0;
}

static int run_dial(const Cli *cli, Error *error) {
        signal(SIGPIPE, SIG_IGN);
        if (cli->json)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Standard output is the service's, so leave --json out.");
        if (fcntl(STDIN_FILENO, F_GETFD) < 0 || fcntl(STDOUT_FILENO, F_GETFD) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Standard input and output must be open.");
        return open_session(cli, error) < 0 ? -EIO : carry(error);
}

const Verb verb_dial = {
        "dial",
        "MACHINE/SERVICE",
        "Connect standard input and output to an exposed service",
        run_dial,
        1,
        1,
        OPTIONS(AS_OPTION),
        .details = "It exits with 0 only if both directions have ended cleanly. For SSH:\n"
                   "ssh -o ProxyCommand='nfltrctl dial %h/ssh' build1\n",
};
