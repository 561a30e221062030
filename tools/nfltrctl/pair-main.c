/* nfltr-pair: the terminal's side of `nfltrctl pair`. */

#include <arpa/inet.h>
#include <qrencode.h>

#include "base/text.h"
#include "nfltrctl/client.h"
#include "nfltrctl/prompt.h"
#include "nfltrctl/terminal.h"
#include "nfltrctl/verbs.h"

#define QUIET_ZONE 4
#define AWAIT_TIMEOUT (11 * USEC_PER_MINUTE)

DEFINE_CLEANUP(QRcode *, QRcode_free)

static bool is_dark(const QRcode *code, int x, int y) {
        return x >= 0 && y >= 0 && x < code->width && y < code->width &&
               (code->data[y * code->width + x] & 1);
}

/* Two rows to a line. It is black on white whatever the terminal's colours, since a camera needs that. */
static void print_qr_code(FILE *file, const char *text) {
        _cleanup_(QRcode_freep) QRcode *code = must(QRcode_encodeString8bit(text, 0, QR_ECLEVEL_L));

        if (!terminal_is_capable(file) ||
            terminal_width(file) < (size_t) code->width + 2 * (size_t) QUIET_ZONE)
                return;

        for (int y = -QUIET_ZONE; y < code->width + QUIET_ZONE; y += 2) {
                fputs("\033[38;5;16;48;5;231m", file);
                for (int x = -QUIET_ZONE; x < code->width + QUIET_ZONE; x++)
                        fputs((const char *[]) { " ", "▀", "▄",
                                                 "█" }[is_dark(code, x, y) + 2 * is_dark(code, x, y + 1)],
                              file);
                fputs("\033[0m\n", file);
        }
}

static bool names_an_address(const char *link) {
        const char *authority = strempty(startswith(link, "https://"));
        _cleanup_free_ char *host = xstrndup(authority, strcspn(authority, ":/"));

        return host[0] == '[' || inet_pton(AF_INET, host, &(struct in_addr) {}) > 0;
}

static void show_link(const Cli *cli, const char *link) {
        keep_output_private();
        cli_print_field(cli, "link", link);
        if (!cli->json) {
                print_qr_code(stdout, link);
                print_text(stdout, bytes_from_string(link));
                putchar('\n');
        }
        (void) fflush(stdout);

        if (names_an_address(link))
                print_note("Browsers make no passkey for an IP address, so this device could not approve. "
                           "Give the relay's host name with --origin.");
        print_note("Open that on the device within 10 minutes. Waiting for it.");
}

static bool owner_agrees(const char *name, const char *code, bool has_passkey) {
        _cleanup_free_ char *question = xasprintf("Does your device show the code %.7s? [y/N] ", code);

        print_note("\"%s\" wants to pair%s.", name, has_passkey ? "" : ", without a passkey");

        _cleanup_free_ char *answer = prompt_line(question);
        return is_word(answer, "yes");
}

static int run(const Cli *cli, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_free_ char *link = NULL, *id = NULL;
        _cleanup_client_ Client hub = {};
        const char *name, *code;
        int has_passkey, r;

        if (!isatty(STDIN_FILENO))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Pairing needs your answer at a terminal. Over SSH, use `ssh -t`.");
        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call_string(&hub, (Method) { "BeginPairing" }, &link, error, "s",
                                    strempty(cli_option(cli, "origin")))) < 0)
                return r;

        show_link(cli, link);
        hub.call_timeout = AWAIT_TIMEOUT;
        if ((r = client_call(&hub, (Method) { "AwaitPairing" }, &reply, error, "")) < 0)
                return r;
        if (sd_bus_message_read(reply, "ssb", &name, &code, &has_passkey) <= 0)
                return malformed_reply(error);

        /* Hanging up declines. */
        if (!owner_agrees(name, code, has_passkey))
                return error_set(error, ERROR_PERMISSION_DENIED, "Not paired. The link is spent.");
        if ((r = client_call_string(&hub, (Method) { "ConfirmPairing" }, &id, error, "")) < 0)
                return r;

        cli_print_field(cli, "id", id);
        print_note("Paired as %s. `nfltrctl devices --revoke %s` undoes that.", id, id);
        return 0;
}

int main(int argc, char **argv) {
        return cli_main(argc, argv, (const Verb *[]) { &verb_pair, NULL }, run);
}
