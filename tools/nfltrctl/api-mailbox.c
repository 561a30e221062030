#include <inttypes.h>

#include "base/fs.h"
#include "base/parse.h"
#include "mailbox.pb-c.h"
#include "net/proto-json.h"
#include "nfltrctl/relay-access.h"
#include "nfltrctl/table.h"

#define RPC(name) "/nfltr.mailbox.v1.Mailboxes/" name
#define POLL_LENGTH (25 * USEC_PER_SEC)
#define REDIAL_PAUSE (500 * USEC_PER_MSEC)

static void print_message(const void *message) {
        _cleanup_json_ Json *json = proto_to_json(message);

        print_json(json);
}

static int read_seq(const char *text, uint64_t *ret, Error *error) {
        if (text && parse_unsigned(text, 0, INT64_MAX, ret) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s is no seq. `nfltrctl mailbox pull` shows that of each envelope.", text);
        return 0;
}

/* It need not be text. */
static int read_payload(const char *operand, Buffer *out, Error *error) {
        if (!streq(operand, "-")) {
                buffer_append(out, bytes_from_string(operand));
                return 0;
        }

        int r = read_all(STDIN_FILENO, MIB, out);
        if (r == -EFBIG)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A payload has at most 1 MiB. Put more in a blob.");
        return r < 0 ? error_set_errno(error, r, "Cannot read the payload: %m") : 0;
}

int api_mailbox_append(const Cli *cli, RelayAccess *relay, Error *error) {
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;
        _cleanup_proto_ Mailbox__AppendResponse *response = NULL;
        const char *key = cli_option(cli, "idempotency-key");
        _cleanup_buffer_ Buffer payload = {};
        usec_t ttl = 0;
        int r;

        /* An unset shell variable must not turn the protection off. */
        if (key && isempty(key))
                return error_set(error, ERROR_INVALID_ARGUMENT, "The idempotency key is empty.");
        if ((r = cli_duration(cli, "ttl", &ttl, error)) < 0 ||
            (r = read_payload(cli->operands[1], &payload, error)) < 0)
                return r;

        request.mailbox = cli->operands[0];
        request.payload = proto_field(buffer_bytes(&payload));
        request.ttl_seconds = (uint32_t) ((ttl + USEC_PER_SEC - 1) / USEC_PER_SEC);
        request.idempotency_key = (char *) strempty(key);
        if ((r = relay_call(relay, RPC("Append"), &request, 0, &mailbox__append_response__descriptor,
                            &response, error)) < 0)
                return r;

        if (cli->json) {
                print_message(response);
                return 0;
        }
        if (response->duplicate)
                print_note("That key has been used, so nothing was stored.");
        printf("%" PRIu64 "\n", response->seq);
        return 0;
}

static bool is_passing(const Error *error) {
        return error_info(error->code)->flags & RETRYABLE;
}

/* A pull changes nothing that matters, so it is repeated while the relay is away. */
static int pull(RelayAccess *relay, Mailbox__PullRequest *request, usec_t wait, Mailbox__PullResponse **ret,
                Error *error) {
        for (usec_t deadline = clock_now(CLOCK_BOOTTIME) + wait;;) {
                usec_t length = MIN(usec_until(deadline, clock_now(CLOCK_BOOTTIME)), POLL_LENGTH);

                request->wait_ms = (uint32_t) ((length + USEC_PER_MSEC - 1) / USEC_PER_MSEC);
                *ret = proto_free(*ret);

                int r = relay_call(relay, RPC("Pull"), request, length, &mailbox__pull_response__descriptor,
                                   ret, error);
                if (clock_now(CLOCK_BOOTTIME) >= deadline ||
                    (r < 0 ? !is_passing(error) : (*ret)->n_envelopes > 0))
                        return r;
                if (r < 0)
                        (void) usleep(REDIAL_PAUSE);
        }
}

static void print_envelope(const Mailbox__Envelope *envelope, bool is_exact) {
        Bytes payload = proto_bytes(envelope->payload);

        (void) fflush(stdout);
        print_note("%" PRIu64 " from %s%s:", envelope->seq, envelope->sender,
                   envelope->delivery_count > 1 ? ", pulled before" : "");
        print_text(stdout, payload);
        if ((!is_exact || isatty(STDOUT_FILENO)) &&
            (payload.size == 0 || payload.data[payload.size - 1] != '\n'))
                putchar('\n');
}

static int ack(RelayAccess *relay, char *mailbox, uint64_t seq, Mailbox__AckResponse **ret, Error *error) {
        Mailbox__AckRequest request = MAILBOX__ACK_REQUEST__INIT;

        request.mailbox = mailbox;
        request.through_seq = seq;
        return relay_call(relay, RPC("Ack"), &request, 0, &mailbox__ack_response__descriptor, ret, error);
}

int api_mailbox_pull(const Cli *cli, RelayAccess *relay, Error *error) {
        Mailbox__PullRequest request = MAILBOX__PULL_REQUEST__INIT;
        _cleanup_proto_ Mailbox__PullResponse *response = NULL;
        uint64_t n_max = 0;
        usec_t wait = 0;
        int r;

        if (cli_option(cli, "max") && parse_unsigned(cli_option(cli, "max"), 1, 100, &n_max) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "--max takes a number from 1 to 100.");
        if (cli_option(cli, "ack") && cli_option(cli, "after"))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "--ack would remove the envelopes that --after skips. Give one of the two.");

        request.mailbox = cli->operands[0];
        request.max_envelopes = (uint32_t) n_max;
        if ((r = cli_duration(cli, "wait", &wait, error)) < 0 ||
            (r = read_seq(cli_option(cli, "after"), &request.after_seq, error)) < 0 ||
            (r = pull(relay, &request, wait, &response, error)) < 0)
                return r;

        if (cli->json)
                print_message(response);
        else
                for (size_t i = 0; i < response->n_envelopes; i++)
                        print_envelope(response->envelopes[i], n_max == 1);

        if (response->n_envelopes == 0)
                return EXIT_TIMEOUT;
        if ((r = flush_output(error)) < 0 || !cli_option(cli, "ack"))
                return r;
        return ack(relay, request.mailbox, response->envelopes[response->n_envelopes - 1]->seq, NULL, error);
}

int api_mailbox_ack(const Cli *cli, RelayAccess *relay, Error *error) {
        _cleanup_proto_ Mailbox__AckResponse *response = NULL;
        uint64_t seq = 0;
        int r;

        if ((r = read_seq(cli->operands[1], &seq, error)) < 0 ||
            (r = ack(relay, cli->operands[0], seq, &response, error)) < 0)
                return r;

        if (cli->json)
                print_message(response);
        else
                print_note("Removed %" PRIu32 ".", response->removed);
        return 0;
}

int api_mailbox_list(const Cli *cli, RelayAccess *relay, Error *error) {
        static const Column columns[] = {
                { "MAILBOX" },
                { "ENVELOPES", .is_number = true },
                { "BYTES", .is_number = true },
                {},
        };
        _cleanup_(table_done) Table table = table_new(columns);
        _cleanup_proto_ Mailbox__ListResponse *list = NULL;

        int r = relay_call(relay, RPC("List"), &(Mailbox__Empty) MAILBOX__EMPTY__INIT, 0,
                           &mailbox__list_response__descriptor, &list, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < list->n_mailboxes; i++) {
                const Mailbox__Summary *each = list->mailboxes[i];
                _cleanup_free_ char *n = xasprintf("%" PRIu32, each->envelopes),
                                    *size = xasprintf("%" PRIu64, each->bytes);

                table_add(&table, (const char *[]) { each->mailbox, n, size });
        }

        if (cli->json)
                print_message(list);
        else if (list->n_mailboxes == 0)
                print_note("No mailbox holds anything.");
        else
                table_draw(&table, terminal_width(stdout), pen_stdout);
        return 0;
}

int api_mailbox_delete(const Cli *cli, RelayAccess *relay, Error *error) {
        Mailbox__DeleteRequest request = MAILBOX__DELETE_REQUEST__INIT;

        request.mailbox = cli->operands[0];

        int r = relay_call(relay, RPC("Delete"), &request, 0, &mailbox__empty__descriptor, NULL, error);
        if (r >= 0 && cli->json)
                print_message(&(Mailbox__Empty) MAILBOX__EMPTY__INIT);
        return r;
}
