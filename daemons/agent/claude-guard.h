#pragma once

#include "base/tool-policy.h"
#include "worker.pb-c.h"

/* Of one line from Claude Code, and so of a tool's input. */
#define GUARD_LINE_SIZE_MAX (4 * MIB)
/* How long Claude Code has to accept the hook. */
#define GUARD_START_TIMEOUT USEC_PER_MINUTE

/* Enforces a tool policy, without I/O. It registers a PreToolUse hook over Claude Code's control protocol,
 * answers each call of it, and watches for signs that the hook is not being called. */
typedef struct Guard Guard;

typedef struct GuardActions {
        /* Write a line to Claude Code. */
        void (*send)(void *userdata, Json *line);
        /* The hook is in place, so the prompt may go. */
        void (*ready)(void *userdata);
        /* @summary holds nothing of the task. */
        void (*report)(void *userdata, const char *summary, const char *detail);
        /* Put the call to the owner. Returns false if that cannot be done. */
        bool (*ask)(void *userdata, const Worker__Ask *ask);
        void (*asked)(void *userdata, const char *id, bool approved);
} GuardActions;

/* Takes over @policy. */
Guard *guard_new(ToolPolicy *policy, bool has_grant, const GuardActions *actions, void *userdata);
Guard *guard_free(Guard *guard);
DEFINE_CLEANUP(Guard *, guard_free)

void guard_start(Guard *guard, usec_t now);
/* Takes each line, as LineReader shortened it and as it came; the latter is cut once it is past
 * GUARD_LINE_SIZE_MAX. A failure means that the policy is not being enforced: kill Claude Code at once. */
int guard_see(Guard *guard, Json *line, Bytes whole, usec_t now, Error *error);
/* Does what is due, and lowers *@next to when something next is. It fails as guard_see() does. */
int guard_advance(Guard *guard, usec_t now, usec_t *next, Error *error);
/* The node has checked any signature. */
void guard_take_verdict(Guard *guard, const Worker__Verdict *verdict);
/* The turn is decided, so no call passes any more. */
void guard_close(Guard *guard);

/* One line on the call that has waited longest for the owner, or NULL. */
const char *guard_activity(const Guard *guard);
bool guard_has_denied(const Guard *guard, const char *tool_use_id);
