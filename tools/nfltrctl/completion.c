#include <inttypes.h>

#include "base/answer.h"
#include "nfltrctl/completion.h"
#include "nfltrctl/terminal.h"

static const char *answer_key(Json *completion) {
        return json_string_is(completion, "state", "completed") ? "text" : "partial_answer";
}

int completion_fetch_answer(Client *hub, Json *completion, Buffer *out, Error *error) {
        _cleanup_free_ char *path =
                bus_object_path(HUB_AGENTS_PATH, strempty(json_get_string(completion, "agent_id")));
        _cleanup_message_ sd_bus_message *reply = NULL;
        Bytes answer = json_get_bytes(completion, answer_key(completion));
        size_t size = json_get_unsigned(completion, "answer_bytes");

        /* The text is cut, or had bytes that JSON cannot carry. */
        if (json_get(completion, "next_offset") || answer.size != size) {
                int r = client_call(hub, (Method) { "ReadAnswer", path, AGENT_INTERFACE }, &reply, error,
                                    "u", (uint32_t) json_get_unsigned(completion, "turn"));
                if (r < 0)
                        return r;
                if (sd_bus_message_read_array(reply, 'y', (const void **) &answer.data, &answer.size) < 0)
                        return malformed_reply(error);

                answer = bytes_head(answer, size);
                json_set(completion, answer_key(completion), json_new_text(answer));
                json_set(completion, "next_offset", NULL);
        }

        if (!json_get(completion, "result") && json_string_is(completion, "state", "completed"))
                json_set(completion, "result", answer_result(answer));

        buffer_append(out, answer);
        return 0;
}

char *usage_describe(Json *usage) {
        uint64_t tokens = json_get_unsigned(usage, "tokens");

        if (tokens == 0)
                return xstrdup("");
        return xasprintf("%" PRIu64 " tokens, %s$%.4f", tokens,
                         json_get_bool(usage, "cost_unreported") ? "at least " : "",
                         json_get_double(usage, "cost_usd"));
}

static char *completion_heading(Json *c) {
        _cleanup_free_ char *usage = usage_describe(json_get(c, "usage"));
        const char *machine = json_get_string(c, "machine"), *reason = json_get_string(c, "reason");
        Buffer line = {};

        buffer_printf(&line, "%s %s", strempty(json_get_string(c, "agent_id")),
                      strempty(json_get_string(c, "state")));
        if (machine)
                buffer_printf(&line, " on %s", machine);
        if (!isempty(usage))
                buffer_printf(&line, " (%s)", usage);
        if (json_get_bool(c, "superseded"))
                buffer_printf(&line, " [superseded]");
        if (json_get_bool(c, "redelivered"))
                buffer_printf(&line, " [redelivered]");
        if (reason)
                buffer_printf(&line, ": %s: %s", reason, strempty(json_get_string(c, "error")));
        return buffer_take_string(&line);
}

/* NULL if the turn left none. */
static char *describe_edits(Json *c) {
        const char *id = strempty(json_get_string(c, "agent_id")), *branch = json_get_string(c, "branch");

        if (branch)
                return xasprintf("Branch %s at %.12s%s. Read it with `nfltrctl diff %s`, get it with "
                                 "`nfltrctl fetch %s`.",
                                 branch, strempty(json_get_string(c, "sha")),
                                 json_get_bool(c, "pushed") ? ", pushed" : "", id, id);
        if (json_length(json_get(c, "artifacts")) > 0)
                return xasprintf("It left a patch. Read it with `nfltrctl diff %s`.", id);
        return NULL;
}

void print_answer(Bytes answer, bool ends_line) {
        print_text(stdout, answer);
        if (ends_line && answer.size > 0 && answer.data[answer.size - 1] != '\n')
                putchar('\n');
}

void completion_print_bare(Json *completion, Bytes answer) {
        _cleanup_free_ char *heading = completion_heading(completion), *edits = describe_edits(completion);

        print_answer(answer, isatty(STDOUT_FILENO));
        if (completion_exit_status(completion) != EXIT_SUCCESS || isatty(STDERR_FILENO))
                print_note("%s", heading);
        if (edits)
                print_note("%s", edits);
}

void completion_print(Json *completion, Bytes answer) {
        _cleanup_free_ char *heading = completion_heading(completion), *edits = describe_edits(completion);
        _cleanup_free_ char *line = text_fit(heading, SIZE_MAX);

        fputs("== ", stdout);
        print_styled(stdout, style_of_state(json_get_string(completion, "state")), line);
        putchar('\n');
        print_answer(answer, true);
        if (edits) {
                fputs("-- ", stdout);
                print_indented(strlen("-- "), edits);
        }
}

int completion_exit_status(Json *completion) {
        if (json_get_bool(completion, "superseded"))
                return EXIT_SUCCESS;

        ErrorCode reason = error_from_name(strempty(json_get_string(completion, "reason")));
        int status = cli_exit_status(reason);

        /* Those two are about this command, and a turn cannot make them true. */
        return status == EXIT_USAGE || status == EXIT_UNREACHABLE ? EXIT_TURN_FAILED : status;
}
