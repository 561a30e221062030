#include <sys/stat.h>

#include "base/socket-address.h"
#include "base/socket.h"
#include "nfltrctl/foreground.h"
#include "nfltrctl/verbs.h"

typedef struct Forward {
        const Cli *cli;
        const char *address;
        char *listen;
        int fd;
        bool is_announced;
} Forward;

static void forward_done(Forward *f) {
        foreground_remove_socket();
        safe_close(f->fd);
        free(f->listen);
}

static void announce_forward(Forward *f) {
        _cleanup_json_ Json *result = json_new_object();

        if (EXCHANGE(f->is_announced, true))
                return;

        json_set_string(result, "address", f->address);
        json_set_string(result, "listen", f->listen);
        if (f->cli->json)
                return print_json(result);

        print_text(stdout, bytes_from_string(f->listen));
        putchar('\n');
        print_note("Forwarding %s to %s.%s", f->listen, f->address,
                   cli_option(f->cli, "persist") ? "" : " Ctrl-C ends it.");
}

static int request_forward(Client *client, void *userdata, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Forward *f = userdata;

        int r = client_call(client, tunnel_method("Forward"), &reply, error, "sh", f->address, f->fd);
        if (r < 0)
                return r;

        announce_forward(f);
        return reply_take_fd(reply, error);
}

/* Only a socket that nobody listens on is replaced. */
static int listen_at_path(const char *path, Error *error) {
        struct stat st;

        if (isempty(path) || strlen(path) >= SOCKET_PATH_SIZE)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A socket's path has 1 to %zu bytes.",
                                 SOCKET_PATH_SIZE - 1);

        if (lstat(path, &st) >= 0) {
                _cleanup_close_ int probe =
                        S_ISSOCK(st.st_mode) ? unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK) : -1;

                if (probe != -ECONNREFUSED)
                        return error_set(error, ERROR_ALREADY_EXISTS, "%s is in use. Choose another path.",
                                         path);
        }

        int fd = unix_listen(path, SOCK_STREAM | SOCK_NONBLOCK);
        if (fd < 0)
                return negative(
                        error_set_full(error, ERROR_INVALID_ARGUMENT, fd, "Cannot listen on %s: %m.", path));

        foreground_own_socket(path);
        return fd;
}

static int store_forward(Client *client, Forward *f, Error *error) {
        _cleanup_free_ char *wanted = TAKE_PTR(f->listen);

        int r = client_call_string(client, tunnel_method("StoreForward"), &f->listen, error, "ss",
                                   f->address, wanted);
        if (r >= 0)
                announce_forward(f);
        return r;
}

/* A persistent forward may wait for a machine that is asleep. */
static int check_service(Client *client, const Forward *f, Error *error) {
        int r = client_call(client, tunnel_method("CheckService"), NULL, error, "s", f->address);

        if (r >= 0 || !cli_option(f->cli, "persist") || error->code == ERROR_DAEMON_UNREACHABLE ||
            !(error_info(error->code)->flags & RETRYABLE))
                return r;

        print_note("%s The forward will work once it can be reached.", error->message);
        return 0;
}

static int run_forward(const Cli *cli, Error *error) {
        _cleanup_(forward_done) Forward f = { cli, *cli->operands,
                                              with_absolute_path(cli_option(cli, "listen") ?: "0"), -1 };
        const char *path = startswith(f.listen, UNIX_PREFIX);
        _cleanup_client_ Client client = {};
        SocketAddress bound;

        if (path && cli_option(cli, "persist"))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "The daemon cannot make a socket of yours. Give a port, or leave --persist out.");
        if ((!path && socket_address_parse(f.listen, "localhost", &bound, error) < 0) ||
            foreground_open(&client, cli, &hub_service, error) < 0 || check_service(&client, &f, error) < 0)
                return -EINVAL;
        if (cli_option(cli, "persist"))
                return store_forward(&client, &f, error);

        /* We keep it too, so that connections wait while the daemon restarts. */
        f.fd = path ? listen_at_path(path, error) : socket_address_listen(&bound, error);
        if (f.fd < 0)
                return f.fd;
        if (!path)
                free(EXCHANGE(f.listen, socket_address_format(&bound)));
        return foreground_hold(cli, &client, request_forward, &f, error);
}

const Verb verb_forward = {
        "forward",
        "MACHINE/SERVICE",
        "Carry a port here to a service that a machine exposes",
        run_forward,
        1,
        1,
        OPTIONS({ "listen", "ADDRESS", "PORT on loopback, IP:PORT or unix:PATH (default: a free port)" },
                PERSIST_OPTION, AS_OPTION),
        .details =
                "It prints where it listens, and lasts until Ctrl-C. The hub carries it, or else the node.\n"
                "Every user and agent of this machine can connect to a port, but only you to a unix:PATH.\n",
};
