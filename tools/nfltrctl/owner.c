/* The owner's verbs. `approve` goes on in approve.c. */

#include "base/text.h"
#include "nfltrctl/petitions.h"
#include "nfltrctl/prompt.h"
#include "nfltrctl/relay-verbs.h"
#include "nfltrctl/verbs.h"

static int read_text(const char *operand, char **ret, Error *error) {
        _cleanup_buffer_ Buffer raw = {}, text = {};

        int r = cli_read_operand(operand, PETITION_SIZE_MAX, "text", &raw, error);
        if (r < 0)
                return r;

        /* D-Bus does not carry every character. */
        text_append_printable(&text, text_trim(buffer_bytes(&raw)));
        *ret = buffer_take_string(&text);
        return 0;
}

static int answer(Client *hub, Json *question, const char *operand, Error *error) {
        _cleanup_free_ char *text = NULL;

        int r = read_text(operand, &text, error);
        return r < 0 ? r :
                       client_call(hub, (Method) { "Answer" }, NULL, error, "ss",
                                   json_get_string(question, "id"), text);
}

static int run_answer(const Cli *cli, Error *error) {
        _cleanup_json_ Json *listing = NULL, *questions = NULL;
        _cleanup_client_ Client hub = {};
        int r;

        if ((r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = petitions_fetch(&hub, &listing, error)) < 0 ||
            (r = petitions_select(listing, true, *cli->operands, &questions, error)) < 0)
                return r;

        bool has_text = *cli->operands && cli->operands[1];
        if (has_text && (r = answer(&hub, json_at(questions, 0), cli->operands[1], error)) < 0)
                return r;

        if (cli->json)
                print_json(questions);
        else if (json_length(questions) == 0)
                print_note("No question waits.");

        for (size_t i = 0; i < json_length(questions) && !has_text && !cli->json; i++) {
                petition_print(json_at(questions, i));

                _cleanup_free_ char *line =
                        isatty(STDIN_FILENO) ? prompt_line("Answer, or Enter for later: ") : NULL;
                if (!isempty(line) && !streq(line, "-") &&
                    (r = answer(&hub, json_at(questions, i), line, error)) < 0)
                        return r;
        }
        return 0;
}

const Verb verb_answer = {
        "answer",
        "[ID [TEXT|-]]",
        "Show and answer the questions that wait for the owner",
        run_answer,
        0,
        2,
        .details = "Without a text it shows them, and at a terminal asks for each answer.\n",
};

static int run_tell(const Cli *cli, Error *error) {
        _cleanup_free_ char *text = NULL,
                            *hub_id = text_line(text_trim(bytes_from_string(*cli->operands)), NAME_SIZE);
        _cleanup_json_ Json *result = json_new_object();
        _cleanup_client_ Client hub = {};
        char request_id[RANDOM_ID_SIZE];
        int r;

        random_id_make(request_id);
        if ((r = read_text(cli->operands[1], &text, error)) < 0 ||
            (r = client_open(&hub, cli, &hub_service, error)) < 0 ||
            (r = client_call(&hub, (Method) { "Tell" }, NULL, error, "sss", hub_id, text, request_id)) < 0)
                return r;

        if (cli->json)
                print_json(result);
        return 0;
}

const Verb verb_tell = {
        "tell",
        "HUB_ID TEXT|-",
        "Send a session a message from the owner",
        run_tell,
        2,
        2,
        .details = "`nfltrctl status` lists the hub ids.\n",
};

#define KEY_OPTION { "key", "FILE", "Sign with this Ed25519 key in PEM, not the hub's" }

const Verb verb_approve = {
        "approve",
        "[ID]",
        "Show, approve and deny what waits for the owner",
        run_at_relay,
        0,
        1,
        OPTIONS({ "yes", NULL, "Approve that one without being asked" }, { "deny", NULL, "Deny that one" },
                { "comment", "TEXT", "With a denial: what the agent or the session is told" }, KEY_OPTION,
                { "public-key", NULL, "Print the key that nodes need for --approval-public-key" }),
        .details = "It shows each paused command and each request for a grant in full, and at a terminal "
                   "asks.\n",
};

const Verb verb_grant = {
        "grant",
        "MACHINE PROMPT|-",
        "Print a grant for one spawn of this prompt on that node",
        run_at_relay,
        2,
        2,
        OPTIONS({ "ttl", "DURATION", "How long it can be spent (default: 1h; at most 24h)" }, KEY_OPTION),
        .details = "Give it to `nfltrctl spawn --approval`.\n",
};
