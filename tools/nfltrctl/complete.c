#include "nfltrctl/complete.h"
#include "nfltrctl/top.h"

#define HUB_TIMEOUT (2 * USEC_PER_SEC)
#define DESCRIPTION_WIDTH 70

/* The words before the one that is being completed. */
typedef struct Line {
        Cli cli;
        OptionTable options;
        char **operands;
        /* The option whose value is next. */
        const Option *pending;
        bool has_ended_options;
} Line;

static void offer(const char *typed, const char *candidate, const char *description) {
        _cleanup_free_ char *line = text_fit(strempty(description), DESCRIPTION_WIDTH);

        if (startswith(candidate, typed))
                printf("%s\t%s\n", candidate, line);
}

/* A shell gets nothing from the hub that it could take for anything but a word. */
static void offer_name(const char *typed, const char *name, const char *description) {
        if (name && name_is_valid(name))
                offer(typed, name, description);
}

typedef enum Kind {
        KIND_AGENT,
        KIND_MACHINE,
        KIND_HARNESS,
        KIND_HUB_ID,
} Kind;

static void offer_hub_ids(Client *hub, const char *typed) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *id, *holder;
        Error ignored;

        if (client_call(hub, (Method) { "ListHubs" }, &reply, &ignored, "") >= 0 &&
            sd_bus_message_enter_container(reply, 'a', "(ssuuo)") > 0)
                while (sd_bus_message_read(reply, "(ssuuo)", &id, &holder, NULL, NULL, NULL) > 0)
                        offer_name(typed, id, holder);
}

static void offer_rows(Client *hub, Kind kind, const char *typed) {
        bool wants_agents = kind == KIND_AGENT;
        _cleanup_json_ Json *overview = NULL;
        Error ignored;

        (void) overview_fetch(hub, wants_agents ? (Window) {} : WHOLE_LIST,
                              wants_agents ? WHOLE_LIST : (Window) {}, &overview, &ignored);

        Json *rows = json_get(overview, wants_agents ? "agents" : "nodes");
        for (size_t i = 0; i < json_length(rows); i++) {
                Json *row = json_at(rows, i), *flavors = json_get(row, "flavors");

                if (wants_agents)
                        offer_name(typed, json_get_string(row, "agent_id"),
                                   json_get_string(row, "prompt_summary"));
                else if (kind == KIND_MACHINE)
                        offer_name(typed, json_get_string(row, "machine"), json_get_string(row, "state"));
                for (size_t j = 0; kind == KIND_HARNESS && j < json_length(flavors); j++)
                        offer_name(typed, json_object_get_string(json_at(flavors, j)), NULL);
        }
}

/* A press of Tab must not ask for a password, whether SSH's or polkit's, which needs a terminal. */
static void offer_from_hub(const Line *line, Kind kind, const char *typed) {
        _cleanup_client_ Client hub = {};
        Error ignored;

        if (cli_option(&line->cli, "host") || !freopen("/dev/null", "r", stdin) ||
            client_open(&hub, &line->cli, &hub_service, &ignored) < 0)
                return;

        hub.patience = 0;
        hub.call_timeout = HUB_TIMEOUT;
        if (kind == KIND_HUB_ID)
                offer_hub_ids(&hub, typed);
        else
                offer_rows(&hub, kind, typed);
}

/* @placeholder is as --help shows it. */
static void offer_for_placeholder(const Line *line, const char *placeholder, const char *typed) {
        if (strstr(placeholder, "AGENT"))
                offer_from_hub(line, KIND_AGENT, typed);
        else if (strstr(placeholder, "MACHINE"))
                offer_from_hub(line, KIND_MACHINE, typed);
        else if (strstr(placeholder, "HARNESS"))
                offer_from_hub(line, KIND_HARNESS, typed);
        else if (strstr(placeholder, "FILE") || strstr(placeholder, "PATH"))
                puts(":files");
        else if (strstr(placeholder, "DIR"))
                puts(":directories");
        else if (!placeholder[strspn(placeholder, "abcdefghijklmnopqrstuvwxyz_|")]) {
                _cleanup_strv_ char **choices = strv_split(placeholder, "|");

                STRV_FOREACH(choice, choices)
                        offer(typed, *choice, NULL);
        }
}

static void offer_value(const Line *line, const Option *option, const char *typed) {
        if (streq(option->name, "hub-id"))
                offer_from_hub(line, KIND_HUB_ID, typed);
        else
                offer_for_placeholder(line, strempty(option->argument), typed);
}

static void offer_operand(const Line *line, const char *typed) {
        _cleanup_strv_ char **placeholders = strv_split(line->cli.verb->operands, " ");
        size_t position = strv_length(line->operands), n = strv_length(placeholders);

        if (n > 0 && position < line->cli.verb->n_operands_max)
                offer_for_placeholder(line, placeholders[MIN(position, n - 1)], typed);
}

static void offer_verbs(const Line *line, const Verb *const *verbs, const char *typed) {
        _cleanup_free_ char *group = line->operands ? xasprintf("%s ", *line->operands) : xstrdup("");

        for (; *verbs && strv_length(line->operands) <= 1; verbs++) {
                const char *rest = startswith((*verbs)->name, group);
                _cleanup_free_ char *word = rest ? xstrndup(rest, strcspn(rest, " ")) : NULL;

                if (word)
                        offer(typed, word, streq(word, rest) ? (*verbs)->summary : NULL);
        }
}

static const Option *find_option(const Line *line, const char *word) {
        _cleanup_free_ char *name = xstrndup(word, strcspn(word, "="));

        for (const Option *o = line->options.entries; o < line->options.entries + line->options.n; o++)
                if (startswith(name, "--") ? streq(name + 2, o->name) :
                                             o->letter && streq(name, (char[]) { '-', o->letter, '\0' }))
                        return o;
        return NULL;
}

static void take_word(Line *line, const Verb *const *verbs, const char *word) {
        const char *equals = strchr(word, '=');

        if (line->pending)
                strv_take(&line->cli.options, xasprintf("%s=%s", TAKE_PTR(line->pending)->name, word));
        else if (line->has_ended_options || word[0] != '-' || word[1] == '\0')
                strv_add(&line->operands, word);
        else if (streq(word, "--"))
                line->has_ended_options = true;
        else if ((line->pending = find_option(line, word)) && (equals || !line->pending->argument))
                strv_take(&line->cli.options,
                          xasprintf("%s%s", TAKE_PTR(line->pending)->name, equals ?: "=yes"));

        for (; !line->cli.verb && line->operands && *verbs; verbs++)
                if (match_verb(*verbs, line->operands) > 0) {
                        line->cli.verb = *verbs;
                        line->operands = strv_free(line->operands);
                        collect_options(*verbs, &line->options);
                }
}

static void offer_options(const Line *line, const char *typed) {
        const Option *given = find_option(line, typed);

        if (given && strchr(typed, '='))
                return offer_value(line, given, strchr(typed, '=') + 1);

        for (const Option *o = line->options.entries; o < line->options.entries + line->options.n; o++) {
                _cleanup_free_ char *word = xasprintf("--%s", o->name);

                offer(typed, word, o->help);
        }
}

int complete(const Verb *const *verbs, char **words) {
        Line line = {};

        collect_options(NULL, &line.options);
        for (; words[1]; words++)
                take_word(&line, verbs, *words);

        if (line.pending)
                offer_value(&line, line.pending, *words);
        else if (**words == '-' && !line.has_ended_options)
                offer_options(&line, *words);
        else if (line.cli.verb)
                offer_operand(&line, *words);
        else
                offer_verbs(&line, verbs, *words);

        strv_free(line.operands);
        cli_done(&line.cli);
        return EXIT_SUCCESS;
}
