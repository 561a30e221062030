#include "agent/claude-log.h"
#include "base/text.h"

#define CALL_SIZE_MAX 1000
#define EXCERPT_SIZE_MAX 1000
#define EXCERPT_LINES_MAX 10

/* The argument that says most about a call, or else all of them. */
static Bytes tool_subject(Json *input) {
        static const char *const keys[] = {
                "command", "file_path", "pattern", "url", "query", "description"
        };

        for (size_t i = 0; i < ELEMENTSOF(keys); i++)
                if (json_get_string(input, keys[i]))
                        return json_get_bytes(input, keys[i]);
        return bytes_from_string(json_format(input));
}

char *claude_describe_call(const char *tool, Json *input, size_t size_max) {
        _cleanup_buffer_ Buffer text = {};

        buffer_printf(&text, "%s: ", tool);
        buffer_append(&text, bytes_head(tool_subject(input), size_max));
        return text_line(buffer_bytes(&text), size_max);
}

static char *describe_tool_use(Json *block, size_t size_max) {
        return claude_describe_call(strempty(json_get_string(block, "name")), json_get(block, "input"),
                                    size_max);
}

char *claude_describe_tool_use(Json *block) {
        return describe_tool_use(block, ACTIVITY_SIZE_MAX);
}

static void log_excerpt(Buffer *log, const char *indent, Bytes text) {
        text = text_trim(text);

        Bytes rest = text_head(text, EXCERPT_SIZE_MAX);
        bool cut = rest.size < text.size;

        for (unsigned i = 0; i < EXCERPT_LINES_MAX && rest.size > 0; i++) {
                const uint8_t *end = memchr(rest.data, '\n', rest.size);
                size_t n = end ? (size_t) (end - rest.data) : rest.size;

                buffer_printf(log, "%s  ", indent);
                text_append_printable(log, bytes_head(rest, n));
                buffer_printf(log, "\n");
                rest = bytes_skip(rest, end ? n + 1 : n);
        }
        if (cut || rest.size > 0)
                buffer_printf(log, "%s  [shortened]\n", indent);
}

static void log_tool_result(Buffer *log, const char *indent, Json *block) {
        Json *parts = json_get(block, "content");

        if (json_get_bool(block, "is_error"))
                buffer_printf(log, "%s  [failed]\n", indent);

        log_excerpt(log, indent, json_get_bytes(block, "content"));
        for (size_t i = 0; i < json_length(parts); i++)
                log_excerpt(log, indent, json_get_bytes(json_at(parts, i), "text"));
}

void claude_log_block(Buffer *log, Json *block, bool of_subagent) {
        const char *indent = of_subagent ? "    " : "";
        Bytes text = json_get_bytes(block, "text");

        if (json_string_is(block, "type", "tool_use")) {
                _cleanup_free_ char *call = describe_tool_use(block, CALL_SIZE_MAX);

                buffer_printf(log, "%s> %s\n", indent, call);
        } else if (json_string_is(block, "type", "tool_result"))
                log_tool_result(log, indent, block);
        else if (of_subagent)
                log_excerpt(log, "  ", text);
        else if (text.size > 0) {
                buffer_append(log, text);
                if (text.data[text.size - 1] != '\n')
                        buffer_printf(log, "\n");
        }
}
