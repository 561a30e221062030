#include "agent/claude-usage.h"

static const struct {
        const char *in_message, *in_totals;
} token_kinds[TOKEN_KINDS] = {
        { "input_tokens", "inputTokens" },
        { "output_tokens", "outputTokens" },
        { "cache_read_input_tokens", "cacheReadInputTokens" },
        { "cache_creation_input_tokens", "cacheCreationInputTokens" },
};

static void add_tokens(uint64_t *sum, uint64_t n) {
        /* Wrapping round would undo a budget. */
        *sum = n > INT64_MAX - *sum ? INT64_MAX : *sum + n;
}

static MessageUsage *find_message(UsageMeter *meter, const char *id) {
        for (size_t i = 0; i < MIN(meter->n_messages, ELEMENTSOF(meter->messages)); i++)
                if (strncmp(meter->messages[i].id, id, MESSAGE_ID_SIZE - 1) == 0)
                        return &meter->messages[i];

        MessageUsage *message = &meter->messages[meter->n_messages++ % ELEMENTSOF(meter->messages)];
        *message = (MessageUsage) {};
        STRING_COPY(message->id, id);
        return message;
}

void usage_meter_add_message(UsageMeter *meter, const char *id, Json *usage) {
        MessageUsage *message = find_message(meter, id);

        for (size_t i = 0; i < TOKEN_KINDS; i++) {
                uint64_t n = json_get_unsigned(usage, token_kinds[i].in_message);

                if (n <= message->tokens[i])
                        continue;

                add_tokens(&meter->streamed_tokens, n - message->tokens[i]);
                message->tokens[i] = n;
                meter->cost_known = false;
        }
}

static Usage sum_models(Json *models) {
        Usage sum = {};

        for (struct lh_entry *entry = lh_table_head(json_object_get_object(models)); entry;
             entry = lh_entry_next(entry)) {
                Json *model = lh_entry_v(entry);

                for (size_t i = 0; i < TOKEN_KINDS; i++)
                        add_tokens(&sum.tokens, json_get_unsigned(model, token_kinds[i].in_totals));
                sum.cost_usd += MAX(json_get_double(model, "costUSD"), 0.0);

                /* Claude Code has no price for this model, so its figure is a guess. */
                sum.cost_unreported |= json_string_is(model, "costBasis", "unknown");
        }
        return sum;
}

void usage_meter_add_result(UsageMeter *meter, Json *result) {
        Json *models = json_get_typed(result, "modelUsage", json_type_object);
        Json *news = json_get_typed(result, "model_usage_since_last_result", json_type_object);
        Usage totals = models ? sum_models(models) : (Usage) {};

        if (!meter->resumed) {
                meter->cost_known = json_get(result, "total_cost_usd") && !totals.cost_unreported;
                meter->cost_usd = MAX(meter->cost_usd, json_get_double(result, "total_cost_usd"));
        }

        if (meter->resumed && news) {
                Usage added = sum_models(news);

                add_tokens(&meter->reported_tokens, added.tokens);
                meter->cost_usd += added.cost_usd;
                meter->cost_known = !totals.cost_unreported;
        } else if (!meter->resumed && totals.tokens > 0)
                meter->reported_tokens = MAX(meter->reported_tokens, totals.tokens);
        else /* There is only what the main agent used since the last result. */
                for (size_t i = 0; i < TOKEN_KINDS; i++)
                        add_tokens(&meter->reported_tokens,
                                   json_get_unsigned(json_get(result, "usage"), token_kinds[i].in_message));
}

Usage usage_meter_read(const UsageMeter *meter) {
        /* Each count can only fall short: the stream lacks the subagents' output, a result what follows. */
        return (Usage) {
                .tokens = MAX(meter->streamed_tokens, meter->reported_tokens),
                .cost_usd = meter->cost_usd,
                .cost_unreported = !meter->cost_known,
        };
}
