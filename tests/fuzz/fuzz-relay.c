/* Calls to a whole relay, which runs in a thread. An input is a byte for the method, one for the caller, a
 * line for the headers that name a target or a call, and the body. */

#include <netinet/in.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <signal.h>

#include "base/database.h"
#include "base/socket.h"
#include "base/text.h"
#include "fuzz.h"
#include "mailbox.pb-c.h"
#include "relay.pb-c.h"
#include "relay/manager.h"

enum {
        REDEEM,
        INVITE,
        REVOKE,
        SHARE,
        ADMIT,
        CONNECT
};

static const char *const paths[] = {
        RELAY_METHOD("Redeem"),
        RELAY_METHOD("Invite"),
        RELAY_METHOD("Revoke"),
        RELAY_METHOD("Share"),
        RELAY_METHOD("Admit"),
        RELAY_METHOD("Connect"),
        RELAY_METHOD("Dial"),
        RELAY_METHOD("Accept"),
        RELAY_METHOD("Identify"),
        "/nfltr.presence.v1.Presence/List",
        "/nfltr.presence.v1.Presence/UpdateLabels",
        RELAY_METHOD("Deputize"),
        "/nfltr.mailbox.v1.Mailboxes/Append",
        "/nfltr.mailbox.v1.Mailboxes/AppendStream",
        RELAY_METHOD("Link"),
};

static RelayAddress address = { "127.0.0.1", .is_pinned = true };
static sd_event *event;
static Connection *connection;

typedef struct Attempt {
        bool is_over;
        ErrorCode code;
        Buffer answer;
} Attempt;

static Key key_of(Role role) {
        return (Key) { { role } };
}

static void *run_relay(void *userdata) {
        optind = 0;
        (void) daemon_main(3, (char *[]) { "nfltr-relay", "--dir", (char *) fuzz_directory(), NULL },
                           "relay", manager_run);
        return NULL;
}

static void add_machines(void) {
        _cleanup_free_ char *path = xasprintf("%s/state/relay/relay.db", fuzz_directory());
        sqlite3 *db;

        assert(sqlite3_open(path, &db) == SQLITE_OK);
        for (Role role = ROLE_OWNER; role <= ROLE_SCRIPT; role++) {
                Key key = key_of(role), hash = sha256(KEY_BYTES(key));
                char hex[KEY_HEX_SIZE];

                hex_encode(KEY_BYTES(hash), hex);
                _cleanup_free_ char *sql =
                        xasprintf("INSERT INTO machines (account, name, role, key_hash, ticket_hash) "
                                  "VALUES ('a', '%s', '%s', x'%s', randomblob(32))",
                                  role_name(role), role_name(role), hex);
                assert(sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK);
        }
        sqlite3_close(db);
}

/* Leaves them at descriptors 3 and 4, as a service manager would. */
static void listen_for_relay(void) {
        _cleanup_free_ char *control = xasprintf("%s/control", fuzz_directory()),
                            *pid = xasprintf("%d", getpid());
        struct sockaddr_in in = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

        assert(close_range(3, ~0U, 0) >= 0 && socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) == 3);
        assert(bind(3, (struct sockaddr *) &in, sizeof(in)) >= 0 && listen(3, 1) >= 0);
        assert(getsockname(3, (struct sockaddr *) &in, &(socklen_t) { sizeof(in) }) >= 0);
        assert(unix_listen(control, SOCK_STREAM) == 4);
        address.port = ntohs(in.sin_port);
        setenv("LISTEN_FDS", "2", true);
        setenv("LISTEN_PID", pid, true);
}

static void start_relay(void) {
        _cleanup_free_ char *path = xasprintf("%s/state/relay/tls.crt", fuzz_directory());
        sigset_t signals;
        pthread_t thread;

        /* With no sockets, it makes its files and ends. */
        assert(sigprocmask(SIG_BLOCK, NULL, &signals) >= 0);
        (void) run_relay(NULL);
        assert(sigprocmask(SIG_SETMASK, &signals, NULL) >= 0);
        add_machines();

        BIO *file = must(BIO_new_file(path, "re"));
        _cleanup_(X509_freep) X509 *certificate = must(PEM_read_bio_X509(file, NULL, NULL, NULL));
        BIO_free(file);
        address.pin = certificate_pin(certificate);

        listen_for_relay();
        assert(pthread_create(&thread, NULL, run_relay, NULL) == 0 && sd_event_new(&event) >= 0);
}

static void on_hangup(const Error *error, void *userdata) {
        connection = NULL;
}

static void on_input(Call *call, void *userdata) {
        buffer_append(&((Attempt *) userdata)->answer, buffer_bytes(call_input(call)));
        buffer_done(call_input(call));
}

static void on_close(const Error *error, void *userdata) {
        Attempt *attempt = userdata;

        attempt->is_over = true;
        attempt->code = error ? error->code : ERROR_NONE;
}

void fuzz(Bytes input) {
        static const ConnectionHandler connection_handler = { .on_close = on_hangup };
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        char authorization[8 + KEY_HEX_SIZE];
        _cleanup_buffer_ Buffer body = {};
        Attempt attempt = {};

        if (!event)
                start_relay();
        if (input.size < 2)
                return;

        size_t method = input.data[0] % ELEMENTSOF(paths);
        Role role = input.data[1] % (ROLE_SCRIPT + 1);
        Key key = key_of(role);

        input = bytes_skip(input, 2);
        _cleanup_free_ char *name = fuzz_line(&input);
        hex_encode(KEY_BYTES(key), stpcpy(authorization, "Bearer "));
        connection = connection ?: connection_dial(event, &address, &connection_handler, NULL);

        Call *call = call_start(connection, &(CallHeaders) { paths[method], authorization, name, name },
                                &handler, &attempt);
        buffer_append(&body, input);
        call_forward(call, &body);
        call_end_output(call);

        /* Every call ends, or libFuzzer reports a timeout. */
        while (!attempt.is_over)
                (void) sd_event_run(event, USEC_INFINITY);

        bool is_allowed = method != REDEEM && role != ROLE_NONE && (role == ROLE_OWNER || method >= CONNECT);
        assert(is_allowed || (attempt.code != ERROR_NONE && attempt.answer.size == 0));
        assert(attempt.code != ERROR_INTERNAL);
        buffer_done(&attempt.answer);
}

static void add_seeds(uint8_t method, const void *first, const void *second) {
        for (Role role = ROLE_NONE; role <= ROLE_SCRIPT; role++) {
                _cleanup_buffer_ Buffer seed = {};

                buffer_append(&seed, BYTES(((uint8_t[]) { method, role, '1', '\n' }), 4));
                frame_pack(&seed, first);
                if (second)
                        frame_pack(&seed, second);
                fuzz_add_seed(buffer_bytes(&seed));
        }
}

void fuzz_make_seeds(void) {
        Relay__SessionRequest first = RELAY__SESSION_REQUEST__INIT, second = first;
        Relay__RedeemRequest redeem = RELAY__REDEEM_REQUEST__INIT;
        Relay__InviteRequest invite = RELAY__INVITE_REQUEST__INIT;
        Relay__RevokeRequest revoke = RELAY__REVOKE_REQUEST__INIT;
        Relay__ShareRequest tally = RELAY__SHARE_REQUEST__INIT;
        Relay__AdmitRequest admit = RELAY__ADMIT_REQUEST__INIT;
        Mailbox__AppendRequest append = MAILBOX__APPEND_REQUEST__INIT;
        Relay__Hello hello = RELAY__HELLO__INIT;
        Key key = {};

        redeem.ticket = redeem.key_hash = invite.ticket_hash = tally.ticket_hash = admit.key_hash =
                proto_field(KEY_BYTES(key));
        append.mailbox = redeem.name = invite.name = revoke.name = admit.name = (char *) "guest";
        invite.role = admit.role = TRUST__ROLE__ROLE_NODE;
        invite.ttl_seconds = tally.ttl_seconds = 60;
        hello.version = RELAY_PROTOCOL_VERSION;
        first.kind_case = RELAY__SESSION_REQUEST__KIND_HELLO;
        first.hello = &hello;
        second.kind_case = RELAY__SESSION_REQUEST__KIND_STAMP;
        second.stamp = hello.instance_id = (char *) "0123456789abcdef0123456789abcdef";

        add_seeds(REDEEM, &redeem, NULL);
        add_seeds(INVITE, &invite, NULL);
        add_seeds(REVOKE, &revoke, NULL);
        add_seeds(SHARE, &tally, NULL);
        add_seeds(ADMIT, &admit, NULL);
        for (size_t method = CONNECT; method < ELEMENTSOF(paths); method++)
                add_seeds(method, &first, &second);
        add_seeds(ELEMENTSOF(paths) - 1, &append, &append);
}
