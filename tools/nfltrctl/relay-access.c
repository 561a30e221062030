#include <signal.h>

#include "base/fs.h"
#include "base/network.h"
#include "base/text.h"
#include "nfltrctl/client.h"
#include "nfltrctl/relay-access.h"

#define RESPONSE_SIZE_MAX (64 * MIB)
#define SILENCE_MAX (30 * USEC_PER_SEC)
/* A daemon that is just connecting gets a moment to tell the relay of the key. */
#define CONFIRMATION_TRIES 20
#define CONFIRMATION_PAUSE (50 * USEC_PER_MSEC)

static int load_key_file(const char *path, KeyFile *ret, Error *error) {
        _cleanup_buffer_ Buffer text = {};

        int r = read_file(path, KEY_FILE_SIZE_MAX, &text);
        if (r < 0)
                return negative(error_set_full(error, ERROR_INVALID_ARGUMENT, r,
                                               "Cannot read the key file %s: %m.", path));
        return key_file_parse(buffer_bytes(&text), ret, error);
}

static int open_member(Client *member, const Cli *cli, Error *error) {
        const Service *const services[] = { &hub_service, &node_service };

        for (size_t i = 0; i < ELEMENTSOF(services); i++) {
                int r = client_open(member, cli, services[i], error);

                if (r < 0 || (r = client_is_set_up(member, error)) != 0)
                        return r;
                client_done(member);
        }
        return error_set(
                error, ERROR_NOT_JOINED,
                "This machine is in no fleet. Give --key-file, with a file from `nfltrctl key add`.");
}

static int ask_member(RelayAccess *relay, const Cli *cli, Error *error) {
        _cleanup_client_ Client member = {};
        int is_confirmed = false, r;

        if ((r = open_member(&member, cli, error)) < 0)
                return r;

        for (unsigned i = 0; i < CONFIRMATION_TRIES && !is_confirmed; i++) {
                _cleanup_message_ sd_bus_message *reply = NULL;
                const char *text;

                if (i > 0)
                        (void) usleep(CONFIRMATION_PAUSE);
                if ((r = client_call(&member, (Method) { "GetKey", .interface = MEMBER_INTERFACE }, &reply,
                                     error, "")) < 0)
                        return r;
                if (sd_bus_message_read(reply, "sb", &text, &is_confirmed) <= 0)
                        return malformed_reply(error);
                if ((r = key_file_parse(bytes_from_string(text), &relay->file, error)) < 0)
                        return r;
        }

        /* The system's is closed to ordinary users, since it may hold a password. */
        _cleanup_free_ char *network = layout_config_path(&member.layout, "network");
        if (access(network, R_OK) >= 0)
                network_set_directory(relay->config_directory = TAKE_PTR(member.layout.config));
        return 0;
}

int relay_access_open(RelayAccess *relay, const Cli *cli, Error *error) {
        const char *path = cli_option(cli, "key-file") ?: getenv("NFLTR_KEY_FILE");
        int r;

        if ((r = cli_require_local(cli, error)) < 0 ||
            (r = isempty(path) ? ask_member(relay, cli, error) : load_key_file(path, &relay->file, error)) <
                    0)
                return r;
        if ((r = sd_event_new(&relay->event)) < 0)
                return error_set_errno(error, r, "Cannot make an event loop: %m");

        network_follow_environment();
        hex_encode(KEY_BYTES(relay->file.key), stpcpy(relay->authorization, "Bearer "));
        return 0;
}

void relay_access_done(RelayAccess *relay) {
        connection_close(relay->connection, NULL);
        sd_event_unref(relay->event);
        network_set_directory(NULL);
        free(relay->config_directory);
}

static void on_hangup(const Error *error, void *userdata) {
        ((RelayAccess *) userdata)->connection = NULL;
}

/* The relay's hanging up must be a failed call. A reader of our output that leaves still ends us. */
static int run_loop(RelayAccess *relay, usec_t timeout) {
        struct sigaction before;

        (void) sigaction(SIGPIPE, &(struct sigaction) { .sa_handler = SIG_IGN }, &before);
        int r = sd_event_run(relay->event, timeout);
        (void) sigaction(SIGPIPE, &before, NULL);
        return r;
}

Call *relay_start(RelayAccess *relay, const char *path, const CallHandler *handler, void *userdata) {
        static const ConnectionHandler connection_handler = { .on_close = on_hangup };

        /* The relay may have closed an idle connection while the loop was not running. */
        if (relay->connection)
                (void) run_loop(relay, 0);
        if (!relay->connection)
                relay->connection =
                        connection_dial(relay->event, &relay->file.relay, &connection_handler, relay);
        return call_start(relay->connection, &(CallHeaders) { path, relay->authorization }, handler,
                          userdata);
}

void relay_run(RelayAccess *relay, usec_t wait) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + wait + SILENCE_MAX;

        /* It also gives 0 when the process has been stopped and continued. */
        if (run_loop(relay, wait + SILENCE_MAX) <= 0 && clock_now(CLOCK_MONOTONIC) >= deadline)
                connection_close(TAKE_PTR(relay->connection),
                                 &(Error) { ERROR_STREAM_ERROR, "The relay has been silent for too long." });
}

typedef struct Pending {
        const ProtobufCMessageDescriptor *type;
        void *response;
        Error *error;
        /* 0 until it is over. */
        int result;
} Pending;

static void on_close(const Error *error, void *userdata) {
        Pending *p = userdata;

        if (error)
                p->result = error_copy(p->error, error);
        else
                p->result = p->response ? 1 :
                                          error_set(p->error, ERROR_STREAM_ERROR,
                                                    "The relay's answer is malformed.");
}

static void on_input(Call *call, void *userdata) {
        Pending *p = userdata;

        if (p->response)
                buffer_done(call_input(call));
        else if (frame_take(call_input(call), RESPONSE_SIZE_MAX, p->type, &p->response) < 0) {
                call_cancel(call);
                on_close(NULL, p);
        }
}

int relay_call(RelayAccess *relay, const char *path, const void *request, usec_t wait,
               const ProtobufCMessageDescriptor *response_type, void *ret, Error *error) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        Pending pending = { response_type, .error = error };
        Call *call = relay_start(relay, path, &handler, &pending);

        call_send(call, request);
        call_end_output(call);
        while (pending.result == 0)
                relay_run(relay, wait);

        if (pending.result > 0 && ret)
                *(void **) ret = TAKE_PTR(pending.response);
        proto_free(pending.response);
        return MIN(pending.result, 0);
}
