/* Prints the manual's pages on the hub tools, the error codes and nfltrctl from their declarations. */

#include <stdio.h>

#include "base/hub-tools.h"
#include "base/log-events.h"
#include "commands.h"

#define NOTICE "<!-- Generated. CONTRIBUTING.md says how. -->\n\n"

typedef struct Described {
        const Field *members[32];
        const char *tools[32];
        size_t n;
} Described;

/* Objects recur, so each is spelled out once. Returns the tool under which that was, or NULL. */
static const char *described_under(Described *seen, const Field *members, const char *tool) {
        for (size_t i = 0; i < seen->n; i++)
                if (seen->members[i] == members)
                        return seen->tools[i];

        assert(seen->n < ELEMENTSOF(seen->members));
        seen->members[seen->n] = members;
        seen->tools[seen->n++] = tool;
        return NULL;
}

static void print_fields(Described *seen, const char *tool, const Field *fields, const char *prefix) {
        for (const Field *f = fields; f->name; f++) {
                if (f->is_internal)
                        continue;

                _cleanup_free_ char *choices = strv_join((char *const *) f->choices, " or ");
                _cleanup_free_ char *inner = xasprintf("%s%s%s.", prefix, f->name, f->is_array ? "[]" : "");
                const char *earlier = f->members ? described_under(seen, f->members, tool) : NULL;

                printf("| `%s%s` | %s%s%s | %s", prefix, f->name, f->is_array ? "array of " : "",
                       f->choices ? choices : field_type_name(f->type), f->is_required ? ", required" : "",
                       f->description);
                if (earlier)
                        printf(" Its members are under [%s](#%s).", earlier, earlier);
                printf(" |\n");

                if (f->members && !earlier)
                        print_fields(seen, tool, f->members, inner);
        }
}

static void print_tools(void) {
        Described seen = {};

        printf(NOTICE "# Hub tools\n\n"
                      "Each is an [MCP](mcp.md) tool, all but the last are [D-Bus](dbus.md) methods, and "
                      "`nfltrctl --json` prints its result.\n"
                      "Unknown input keys are refused. A result's field that does not apply is null.\n");

        for (const Tool *tool = hub_tools; tool < hub_tools + _TOOL_MAX; tool++) {
                printf("\n## %s\n\n%s\n\n| Input | Type | Meaning |\n|---|---|---|\n", tool->name,
                       tool->description);
                print_fields(&seen, tool->name, tool->input, "");
                printf("\n| Result | Type | Meaning |\n|---|---|---|\n");
                print_fields(&seen, tool->name, tool->output, "");
        }
}

static void print_errors(void) {
        printf(NOTICE "# Error codes\n\n"
                      "A code is the `reason` of a completion, the `error.code` of a failed call in JSON, "
                      "the end of the D-Bus\n"
                      "error `xyz.nfltr.Error.CODE`, and the relay's trailer or header `nfltr-error`. "
                      "Branch on it, "
                      "not on the message.\n\n"
                      "*Retryable*: the same request may succeed later. *Retry-safe*: nothing ran, so "
                      "trying again repeats no work.\n\n"
                      "| Code | Retryable | Retry-safe | Meaning |\n|---|---|---|---|\n");

        const ErrorInfo *e;
        for (ErrorCode code = ERROR_NONE + 1; (e = error_info(code)); code++)
                printf("| `%s` | %s | %s | %s |\n", e->name, e->flags & RETRYABLE ? "yes" : "no",
                       e->flags & RETRY_SAFE ? "yes" : "no", e->meaning);
}

static void print_catalog(void) {
        printf("# Generated. CONTRIBUTING.md says how.\n");
#define X(constant, id, level, subject, text) \
        printf("\n-- %s\nSubject: %s\nDefined-By: nfltr\n\n%s\n", id, subject, text);
        LOG_EVENT_CATALOGUE(X)
#undef X
}

int main(int argc, char **argv) {
        if (argc == 2 && streq(argv[1], "tools"))
                print_tools();
        else if (argc == 2 && streq(argv[1], "errors"))
                print_errors();
        else if (argc == 2 && streq(argv[1], "catalog"))
                print_catalog();
        else if (argc == 2 && streq(argv[1], "commands")) {
                fputs(NOTICE, stdout);
                print_commands();
        } else {
                fputs("Usage: reference tools|errors|catalog|commands\n", stderr);
                return EXIT_FAILURE;
        }
        return EXIT_SUCCESS;
}
