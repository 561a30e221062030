#pragma once

#include "agent/claude-guard.h"
#include "agent/usage.h"
#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"

/* How long a result waits for Claude Code to say that it is idle, or to carry on. */
#define CLAUDE_RESULT_GRACE (3 * USEC_PER_SEC)
/* How long it waits for commands in the background. One may be a server that never ends. */
#define CLAUDE_BACKGROUND_GRACE (10 * USEC_PER_MINUTE)
/* How long it waits for Claude Code to take up a message. */
#define CLAUDE_STEER_GRACE (30 * USEC_PER_SEC)

typedef enum ClaudeActionKind {
        /* Add text to the log. */
        CLAUDE_LOG,
        /* The tool named by text was called. */
        CLAUDE_TOOL,
        /* The activity, which is text, or the usage changed. */
        CLAUDE_PROGRESS,
        /* Claude Code has consumed the message whose id is text. */
        CLAUDE_STEERED,
        /* The turn is decided; it completed if verdict has no code. Comes at most once. */
        CLAUDE_VERDICT,
        /* Interrupt Claude Code, which then reports what it spent. */
        CLAUDE_INTERRUPT,
        /* Nothing more is needed from it: end it. */
        CLAUDE_DISMISS,
        /* It must not get to do anything more. */
        CLAUDE_KILL,
} ClaudeActionKind;

/* Valid during the call only. Except in CLAUDE_LOG, a NUL follows the text. */
typedef struct ClaudeAction {
        ClaudeActionKind kind;
        Bytes text;
        Usage usage;
        const Error *verdict;
} ClaudeAction;

typedef void (*ClaudeActionHandler)(const ClaudeAction *action, void *userdata);

/* Zero means no limit. */
typedef struct ClaudeRules {
        uint64_t max_tokens;
        double max_usd;
        bool allow_all_tools;
        bool resumed;
        /* NULL without a tool policy. It outlives the stream. */
        Guard *guard;
} ClaudeRules;

/* Follows Claude Code's stream-json output through one turn, and decides when and how that ends. It does no
 * I/O, and its actions do not depend on how the bytes are split. */
typedef struct ClaudeStream ClaudeStream;

ClaudeStream *claude_stream_new(ClaudeRules rules, ClaudeActionHandler handler, void *userdata);
ClaudeStream *claude_stream_free(ClaudeStream *stream);
DEFINE_CLEANUP(ClaudeStream *, claude_stream_free)

void claude_stream_feed(ClaudeStream *stream, Bytes data, usec_t now);
/* Claude Code is being handed the message @id under @uuid. The turn stays open for its answer. */
void claude_stream_steer(ClaudeStream *stream, const char *id, const char *uuid, usec_t now);
/* Does what is due, and returns when to be called again. Feeding may change that time. */
usec_t claude_stream_advance(ClaudeStream *stream, usec_t now);
/* The turn was decided elsewhere: winds Claude Code down, and gives no verdict. */
void claude_stream_stop(ClaudeStream *stream);
/* Claude Code has exited. If there is still no verdict, it left in mid-turn. */
void claude_stream_end(ClaudeStream *stream, usec_t now);

/* The answer, or the last that was said if the turn did not complete. Longer than ANSWER_SIZE_MAX if cut. */
Bytes claude_stream_answer(const ClaudeStream *stream);
const char *claude_stream_activity(const ClaudeStream *stream);
Usage claude_stream_usage(const ClaudeStream *stream);
