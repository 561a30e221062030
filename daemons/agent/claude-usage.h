#pragma once

#include "agent/usage.h"
#include "base/json.h"

#define MESSAGE_ID_SIZE 128
#define TOKEN_KINDS 4

typedef struct MessageUsage {
        char id[MESSAGE_ID_SIZE];
        uint64_t tokens[TOKEN_KINDS];
} MessageUsage;

/* Counts each token and cent once. Claude Code states a message's usage again and again while it grows, and
 * each result states the totals of the whole session. Zero-initialise it. */
typedef struct UsageMeter {
        /* A ring of the latest messages. Those of subagents are interleaved. */
        MessageUsage messages[64];
        size_t n_messages;

        uint64_t streamed_tokens, reported_tokens;
        double cost_usd;
        bool cost_known;
        /* The totals include earlier turns, though not those whose process was killed. */
        bool resumed;
} UsageMeter;

void usage_meter_add_message(UsageMeter *meter, const char *id, Json *usage);
void usage_meter_add_result(UsageMeter *meter, Json *result);
Usage usage_meter_read(const UsageMeter *meter);
