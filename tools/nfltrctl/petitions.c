#include <unictype.h>
#include <unistr.h>

#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/petitions.h"
#include "nfltrctl/terminal.h"

#define GOES_ON "  + "

int petitions_fetch(Client *hub, Json **ret, Error *error) {
        return client_call_json(hub, (Method) { "ListPetitions" }, ret, error, "");
}

int petitions_select(Json *listing, bool wants_questions, const char *id, Json **ret, Error *error) {
        _cleanup_free_ char *prefix = text_trimmed(strempty(id));
        _cleanup_json_ Json *chosen = json_new_array();
        Json *all = json_get(listing, "petitions");

        for (size_t i = 0; i < json_length(all); i++) {
                Json *petition = json_at(all, i);

                if (json_string_is(petition, "kind", "question") == wants_questions &&
                    startswith_no_case(strempty(json_get_string(petition, "id")), prefix))
                        json_append(chosen, json_object_get(petition));
        }

        if (id && (isempty(prefix) || json_length(chosen) > 1))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Give enough of the id to name just one.");
        if (id && json_length(chosen) == 0)
                return error_set(error, ERROR_NOT_FOUND,
                                 "No %s of that id waits. It has been dealt with, or has expired.",
                                 wants_questions ? "question" : "approval");

        *ret = TAKE_PTR(chosen);
        return 0;
}

/* Spells out all that a terminal would hide or show as a plain space. @text is UTF-8. */
static void append_unambiguous(Buffer *out, Bytes text) {
        while (text.size > 0) {
                ucs4_t c;
                int n = u8_mbtouc(&c, text.data, text.size);

                if (!text_is_printable(c) || c == '\t' || uc_is_property_default_ignorable_code_point(c) ||
                    (c > 0x7f && uc_is_property_white_space(c)))
                        buffer_printf(out, "<U+%04X>", (unsigned) c);
                else
                        buffer_append(out, bytes_head(text, n));
                text = bytes_skip(text, n);
        }
}

/* Breaks it here, since a row that the terminal wraps would have no margin. */
static void print_rows(const char *margin, const char *line) {
        size_t width = MAX(terminal_width(stdout), (size_t) 10) - strlen(GOES_ON);

        do {
                size_t n = text_fitting_size(line, width);

                printf("%s%.*s\n", EXCHANGE(margin, GOES_ON), (int) n, line);
                line += n;
        } while (*line);
}

/* Behind a bar, so that it cannot pose as one of our own lines. */
static void print_quoted(const char *label, Bytes text) {
        _cleanup_buffer_ Buffer shown = {};

        append_unambiguous(&shown, bytes_from_string(label));
        buffer_printf(&shown, ":\n");
        append_unambiguous(&shown, text);

        bool is_first = true;
        for (char *rest = (char *) buffer_string(&shown), *line;
             (line = strsep(&rest, "\n")) && (rest || *line);)
                print_rows(EXCHANGE(is_first, false) ? "  " : "  | ", line);
}

static void print_input(Bytes text) {
        _cleanup_json_ Json *input = NULL;
        Error ignored;

        if (json_parse(text, &input, &ignored) < 0 || !json_object_is_type(input, json_type_object))
                return print_quoted("input", text);

        json_object_object_foreach(input, key, value)
                print_quoted(key, json_get_string(input, key) ? json_get_bytes(input, key) :
                                                                bytes_from_string(json_format(value)));
}

void petition_print(Json *p) {
        usec_t time_left = usec_until(json_get_unsigned(p, "expires_unix_ms") * USEC_PER_MSEC,
                                      clock_now(CLOCK_REALTIME));
        const char *machine = strempty(json_get_string(p, "machine")),
                   *hub_id = strempty(json_get_string(p, "hub_id"));
        _cleanup_free_ char *what =
                json_string_is(p, "kind", "question") ?
                        xasprintf("%s asks", hub_id) :
                json_string_is(p, "kind", "grant") ?
                        xasprintf("%s wants a grant for %s", hub_id, machine) :
                        xasprintf("%s on %s wants to use %s", strempty(json_get_string(p, "agent_id")),
                                  machine, strempty(json_get_string(p, "tool")));
        _cleanup_free_ char *left = format_duration(time_left),
                            *heading = xasprintf("== %s: %s (%s left)", strempty(json_get_string(p, "id")),
                                                 what, left);
        _cleanup_free_ char *line = text_fit(heading, SIZE_MAX);

        print_styled(stdout, STYLE_HEADING, line);
        putchar('\n');
        if (json_get(p, "reason"))
                print_quoted("reason", json_get_bytes(p, "reason"));
        if (json_string_is(p, "kind", "command"))
                print_input(json_get_bytes(p, "text"));
        else
                print_quoted(json_string_is(p, "kind", "grant") ? "prompt" : "question",
                             json_get_bytes(p, "text"));
}
