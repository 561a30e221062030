#pragma once

#include "base/clock.h"
#include "base/json.h"

#define TOOL_POLICY_SIZE_MAX (256 * KIB)
#define ASK_WAIT_DEFAULT (10 * USEC_PER_MINUTE)
#define ASK_WAIT_MAX USEC_PER_DAY

/* An operator's rules on which tool calls Claude Code may make. docs/tool-policy.md has the format. */
typedef struct ToolPolicy ToolPolicy;

typedef enum RulingKind {
        /* No rule has a say, so Claude Code's permission mode decides. */
        RULING_NONE,
        RULING_ALLOW,
        RULING_ASK,
        RULING_DENY,
} RulingKind;

/* Its strings last as long as the policy. */
typedef struct Ruling {
        RulingKind kind;
        /* Of RULING_ASK and RULING_DENY. Rules count from 1. */
        size_t rule;
        const char *reason;
        /* Why the rule was taken to match although nobody knows, or NULL. */
        const char *doubt;
        bool yields_to_grant;
        usec_t wait;
} Ruling;

int tool_policy_parse(Bytes text, ToolPolicy **ret, Error *error);
/* Gives the text of a file that holds a valid policy. */
int tool_policy_read(const char *path, char **ret, Error *error);
ToolPolicy *tool_policy_free(ToolPolicy *policy);
DEFINE_CLEANUP(ToolPolicy *, tool_policy_free)

/* Denying wins over asking, and that over allowing, whatever the order of the rules. */
Ruling tool_policy_judge(const ToolPolicy *policy, const char *tool, Json *input, bool has_grant);
