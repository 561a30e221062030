#include <fnmatch.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/parse.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/tool-policy.h"

#define RULES_MAX 256
#define REASON_SIZE_MAX 500
/* For all rules on one call. It is spent in well under a second. */
#define MATCH_BUDGET (256 * MIB)
#define TOOL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-*"

/* Its strings point into the policy's document. */
typedef struct Rule {
        char **tools;
        const char *field, *reason;
        Regex *regex;
        bool unless_approved, asks;
        usec_t wait;
} Rule;

typedef struct Rules {
        Rule *list;
        size_t n;
} Rules;

struct ToolPolicy {
        Json *document;
        Rules restrictions, allowances;
};

typedef struct Member {
        const char *key;
        enum json_type type;
} Member;

static const Member policy_members[] = {
        { "pre_tool_use", json_type_array },
        { "allow", json_type_array },
        {},
};

static const Member restriction_members[] = {
        { "tool", json_type_string },
        { "input_field", json_type_string },
        { "deny_regex", json_type_string },
        { "reason", json_type_string },
        { "unless_approved", json_type_boolean },
        { "ask", json_type_boolean },
        { "ask_timeout", json_type_string },
        {},
};

static const Member allowance_members[] = {
        { "tool", json_type_string },
        { "input_field", json_type_string },
        { "allow_regex", json_type_string },
        {},
};

#define refuse(error, ...) error_set(error, ERROR_INVALID_ARGUMENT, __VA_ARGS__)

static int refuse_key(const char *key, const Member *members, Error *error) {
        _cleanup_buffer_ Buffer known = {};

        for (const Member *m = members; m->key; m++)
                buffer_printf(&known, "%s%s", m == members ? "" : ", ", m->key);
        return refuse(error, "Unknown key \"%.100s\". The keys here are %s.", key, buffer_string(&known));
}

static int check_members(Json *object, const Member *members, Error *error) {
        if (!json_object_is_type(object, json_type_object))
                return refuse(error, "Expected a JSON object.");

        json_object_object_foreach(object, key, value) {
                const Member *m = members;

                while (m->key && !streq(m->key, key))
                        m++;
                if (!m->key)
                        return refuse_key(key, members, error);
                if (!json_object_is_type(value, m->type))
                        return refuse(error, "%s must be a JSON %s.", key, json_type_to_name(m->type));
                if (m->type != json_type_string)
                        continue;

                const char *text = json_object_get_string(value);

                if (isempty(text) || strlen(text) != (size_t) json_object_get_string_len(value))
                        return refuse(error, "%s is empty, or has a NUL in it.", key);
                if (strchr(text, '\b'))
                        return refuse(error, "%s has a backspace in it. In JSON, write \\b as \\\\b.", key);
        }
        return 0;
}

static int parse_tools(const char *text, char ***ret, Error *error) {
        *ret = strv_split(strempty(text), "| ");
        if (!*ret)
                return refuse(error, "It needs a tool, such as \"Bash\", or \"*\" for all.");

        STRV_FOREACH(tool, *ret) {
                if ((*tool)[strspn(*tool, TOOL_CHARACTERS)])
                        return refuse(error, "tool takes names with | between them, in which * stands for "
                                             "any text. It is no regular expression.");
                /* Claude Code lists this tool under one name, and calls it by another. */
                if (strcaseeq(*tool, "Task"))
                        string_replace(tool, "Agent");
        }
        return 0;
}

static int parse_rule(Json *object, bool allows, Rule *rule, Error *error) {
        const char *regex_key = allows ? "allow_regex" : "deny_regex";

        if (check_members(object, allows ? allowance_members : restriction_members, error) < 0 ||
            parse_tools(json_get_string(object, "tool"), &rule->tools, error) < 0)
                return -EINVAL;

        const char *wait = json_get_string(object, "ask_timeout");
        Bytes pattern = json_get_bytes(object, regex_key);

        rule->field = json_get_string(object, "input_field");
        rule->reason = json_get_string(object, "reason") ?: "The node's operator gave no reason.";
        rule->unless_approved = json_get_bool(object, "unless_approved");
        rule->asks = json_get_bool(object, "ask");
        rule->wait = ASK_WAIT_DEFAULT;

        if (strlen(rule->reason) > REASON_SIZE_MAX)
                return refuse(error, "reason has at most %d bytes.", REASON_SIZE_MAX);
        if (wait && !rule->asks)
                return refuse(error, "ask_timeout needs \"ask\": true.");
        if (wait && (parse_duration(wait, &rule->wait) < 0 || rule->wait < USEC_PER_SEC ||
                     rule->wait > ASK_WAIT_MAX))
                return refuse(error, "ask_timeout is a duration from 1s to 24h, such as \"30min\".");
        if (pattern.size == 0)
                return rule->field ? refuse(error, "input_field needs %s.", regex_key) : 0;
        if (allows && !rule->field)
                return refuse(error, "allow_regex needs input_field.");
        if (regex_compile(pattern, allows ? REGEX_WHOLE : REGEX_ANYWHERE, &rule->regex, error) < 0)
                return refuse(error, "%s: %s", regex_key, error->message);
        return 0;
}

static int parse_rules(Json *document, const char *key, Rules *rules, Error *error) {
        Json *array = json_get(document, key);

        if (json_length(array) > RULES_MAX)
                return refuse(error, "%s has at most %d rules.", key, RULES_MAX);

        rules->n = json_length(array);
        rules->list = new0(Rule, rules->n);
        for (size_t i = 0; i < rules->n; i++)
                if (parse_rule(json_at(array, i), streq(key, "allow"), &rules->list[i], error) < 0)
                        return refuse(error, "Rule %zu of %s: %s", i + 1, key, error->message);
        return 0;
}

int tool_policy_parse(Bytes text, ToolPolicy **ret, Error *error) {
        _cleanup_(tool_policy_freep) ToolPolicy *policy = new0(ToolPolicy, 1);

        if (json_parse_exact(text, &policy->document, error) < 0 ||
            check_members(policy->document, policy_members, error) < 0 ||
            parse_rules(policy->document, "pre_tool_use", &policy->restrictions, error) < 0 ||
            parse_rules(policy->document, "allow", &policy->allowances, error) < 0)
                return -EINVAL;

        *ret = TAKE_PTR(policy);
        return 0;
}

int tool_policy_read(const char *path, char **ret, Error *error) {
        _cleanup_(tool_policy_freep) ToolPolicy *policy = NULL;
        _cleanup_buffer_ Buffer text = {};
        struct stat st;

        if (stat(path, &st) >= 0 && (!S_ISREG(st.st_mode) || (size_t) st.st_size > TOOL_POLICY_SIZE_MAX))
                return refuse(error, "The tool policy %s is not a regular file of at most 256 KiB.", path);

        int r = read_file(path, TOOL_POLICY_SIZE_MAX, &text);
        if (r < 0)
                return negative(error_set_full(error, ERROR_INVALID_ARGUMENT, r,
                                               "Cannot read the tool policy %s: %m. Keep it beside "
                                               "node.conf, where the node's user can read it.",
                                               path));
        if (tool_policy_parse(buffer_bytes(&text), &policy, error) < 0)
                return refuse(error, "The tool policy %s is refused. %s", path, error->message);

        *ret = buffer_take_string(&text);
        return 0;
}

static void rules_done(Rules *rules) {
        for (size_t i = 0; i < rules->n; i++) {
                strv_free(rules->list[i].tools);
                regex_free(rules->list[i].regex);
        }
        free(rules->list);
}

ToolPolicy *tool_policy_free(ToolPolicy *policy) {
        if (!policy)
                return NULL;

        rules_done(&policy->restrictions);
        rules_done(&policy->allowances);
        json_object_put(policy->document);
        return mfree(policy);
}

typedef enum Match {
        MATCH_NO,
        MATCH_YES,
        MATCH_TOO_COSTLY,
        MATCH_NO_TEXT,
} Match;

static const char *const doubts[] = {
        [MATCH_TOO_COSTLY] = "Its pattern could not be checked within the limits.",
        [MATCH_NO_TEXT] = "The field that it checks is missing, or is no string.",
};

static Match match_strings(const Regex *regex, Json *value, uint64_t *budget) {
        Match match = MATCH_NO;

        if (json_object_is_type(value, json_type_string)) {
                Bytes text =
                        BYTES(json_object_get_string(value), (size_t) json_object_get_string_len(value));
                int r = regex_match(regex, text, budget);

                return r < 0 ? MATCH_TOO_COSTLY : r > 0 ? MATCH_YES : MATCH_NO;
        }

        for (size_t i = 0; i < json_length(value) && match == MATCH_NO; i++)
                match = match_strings(regex, json_at(value, i), budget);
        if (json_object_is_type(value, json_type_object))
                for (struct lh_entry *entry = lh_table_head(json_object_get_object(value));
                     entry && match == MATCH_NO; entry = lh_entry_next(entry))
                        match = match_strings(regex, lh_entry_v(entry), budget);
        return match;
}

static Match match_rule(const Rule *rule, const char *tool, Json *input, uint64_t *budget) {
        bool fits = false, is_named = false;

        STRV_FOREACH(pattern, rule->tools) {
                fits |= fnmatch(*pattern, tool, FNM_CASEFOLD) == 0;
                is_named |= strcaseeq(*pattern, tool);
        }
        if (!fits || !rule->regex)
                return fits ? MATCH_YES : MATCH_NO;
        if (!rule->field)
                return match_strings(rule->regex, input, budget);

        /* Many of the tools that a * stands for lack the field. If a named one does, it may be a typo. */
        Json *value = NULL;
        if (!json_object_object_get_ex(input, rule->field, &value) && !is_named)
                return MATCH_NO;
        return json_object_is_type(value, json_type_string) ? match_strings(rule->regex, value, budget) :
                                                              MATCH_NO_TEXT;
}

/* Only the strictest counts: a denial that no grant lifts, then one that a grant does, then a question. */
static int severity(const Ruling *ruling) {
        return 2 * (int) ruling->kind + (ruling->kind == RULING_DENY && !ruling->yields_to_grant);
}

Ruling tool_policy_judge(const ToolPolicy *policy, const char *tool, Json *input, bool has_grant) {
        uint64_t budget = MATCH_BUDGET;
        Ruling ruling = {};

        for (size_t i = 0; i < policy->restrictions.n; i++) {
                const Rule *rule = &policy->restrictions.list[i];
                Ruling candidate = { rule->asks ? RULING_ASK : RULING_DENY, i + 1, rule->reason,
                                     .yields_to_grant = rule->unless_approved, .wait = rule->wait };

                if ((has_grant && rule->unless_approved) || severity(&candidate) <= severity(&ruling))
                        continue;

                Match match = match_rule(rule, tool, input, &budget);

                candidate.doubt = doubts[match];
                if (match != MATCH_NO)
                        ruling = candidate;
        }

        for (size_t i = 0; i < policy->allowances.n && ruling.kind == RULING_NONE; i++)
                if (match_rule(&policy->allowances.list[i], tool, input, &budget) == MATCH_YES)
                        ruling.kind = RULING_ALLOW;
        return ruling;
}
