#include "nfltrctl/constraint-options.h"
#include "base/parse.h"

static int set_constraint(Json *object, const char *key, Json *value, Error *error) {
        bool was_set = json_get(object, key);

        json_set(object, key, value);
        return was_set ? error_set(error, ERROR_INVALID_ARGUMENT,
                                   "The constraint %s is given twice. Give it once.", key) :
                         0;
}

static Json *member(Json *constraints, const char *key) {
        return json_get(constraints, key) ?: json_set(constraints, key, json_new_object());
}

static int set_label(Json *constraints, const char *key, const char *value, Error *error) {
        return set_constraint(member(constraints, "labels"), key, json_new_text(bytes_from_string(value)),
                              error);
}

static int add_constraint(Json *constraints, const char *option, Error *error) {
        _cleanup_free_ char *label = NULL;
        char key[NAME_SIZE];
        const char *value;
        usec_t timeout;

        if ((value = startswith(option, "flavor=")))
                return set_label(constraints, "flavor", value, error);
        if ((value = startswith(option, "approval=")))
                return set_constraint(constraints, "approval", json_new_text(bytes_from_string(value)),
                                      error);
        if ((value = startswith(option, "label=")))
                return parse_pair(value, key, &label) < 0 ?
                               error_set(error, ERROR_INVALID_ARGUMENT, "--label takes KEY=VALUE.") :
                               set_label(constraints, key, label, error);
        if ((value = startswith(option, "timeout="))) {
                if (parse_duration(value, &timeout) < 0 || timeout < USEC_PER_MSEC)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "--timeout takes a duration such as 30s or 10m.");
                return set_constraint(constraints, "timeout_ms",
                                      must(json_object_new_uint64(timeout / USEC_PER_MSEC)), error);
        }

        if (startswith(option, "mutates-workspace="))
                return set_constraint(constraints, "mutates_workspace", must(json_object_new_boolean(true)),
                                      error);
        if (startswith(option, "include-dirty="))
                return set_constraint(member(constraints, "workspace"), "include_dirty",
                                      must(json_object_new_boolean(true)), error);
        if ((value = startswith(option, "repo=") ?: startswith(option, "ref=")))
                return set_constraint(member(constraints, "workspace"),
                                      startswith(option, "ref=") ? "ref" : "repo",
                                      json_new_text(bytes_from_string(value)), error);

        if (parse_pair(option, key, &label) >= 0 &&
            (streq(key, "machine") || streq(key, "model") || streq(key, "effort") ||
             streq(key, "isolation") || streq(key, "pin")))
                return set_constraint(constraints, key, json_new_text(bytes_from_string(label)), error);
        return 0;
}

int constraints_from_options(const Cli *cli, ToolId tool, Json *arguments, Error *error) {
        Json *constraints = NULL;
        int r;

        if (json_parse(bytes_from_string(cli_option(cli, "constraints") ?: "{}"), &constraints, error) < 0)
                return error_set(error, error->code, "--constraints: %s", error->message);
        json_set(arguments, "constraints", constraints ?: json_new_object());

        if ((r = schema_check(hub_tools[tool].input, arguments, error)) < 0)
                return r;
        STRV_FOREACH(option, cli->options)
                if ((r = add_constraint(json_get(arguments, "constraints"), *option, error)) < 0)
                        return r;

        Json *workspace = json_get(json_get(arguments, "constraints"), "workspace");
        if (workspace && !json_get(workspace, "repo"))
                return error_set(error, ERROR_INVALID_ARGUMENT, "--ref and --include-dirty need --repo.");
        /* Again, so that a mistake is found before a repository is sent. */
        return schema_check(hub_tools[tool].input, arguments, error);
}
