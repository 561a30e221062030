/* MCP over standard input and output: the handshake of 2025 and before, and the stateless revision of 2026.
 */

#include <poll.h>
#include <signal.h>

#include "base/text.h"
#include "nfltrctl/mcp.h"
#include "nfltrctl/verbs.h"

#define STATELESS_VERSION "2026-07-28"
#define LINE_SIZE_MAX (32 * MIB)
#define READ_SIZE (64 * KIB)
#define HUB_PATIENCE (30 * USEC_PER_SEC)
#define LIST_TTL_MS 3600000

enum {
        RPC_PARSE_ERROR = -32700,
        RPC_INVALID_REQUEST = -32600,
        RPC_METHOD_NOT_FOUND = -32601,
        RPC_INVALID_PARAMS = -32602,
        RPC_INTERNAL_ERROR = -32603,
        RPC_NO_SUCH_RESOURCE = -32002,
        RPC_UNSUPPORTED_VERSION = -32022,
};

/* Newest first. All but the first start with "initialize". */
static char *const versions[] = { STATELESS_VERSION, "2025-11-25", "2025-06-18",
                                  "2025-03-26",      "2024-11-05", NULL };

static Json *new_message(void) {
        Json *message = json_new_object();

        json_set_string(message, "jsonrpc", "2.0");
        return message;
}

static bool send_message(Json *message) {
        Error error;

        print_json(message);
        json_object_put(message);
        return flush_output(&error) >= 0;
}

static const char *stateless_version(Json *request) {
        return json_get_string(json_get(json_get(request, "params"), "_meta"), META("protocolVersion"));
}

static Json *new_server_info(void) {
        Json *info = json_new_object();

        json_set_string(info, "name", "nfltr");
        json_set_string(info, "version", NFLTR_VERSION);
        return info;
}

bool mcp_send_result(Json *request, Json *result) {
        Json *message = new_message();

        if (stateless_version(request)) {
                json_set_string(result, "resultType", "complete");
                json_set(json_get(result, "_meta") ?: json_set(result, "_meta", json_new_object()),
                         META("serverInfo"), new_server_info());
        }
        json_set(message, "id", json_object_get(json_get(request, "id")));
        json_set(message, "result", result);
        return send_message(message);
}

bool mcp_send_notification(const char *method, Json *params) {
        Json *message = new_message();

        json_set_string(message, "method", method);
        json_set(message, "params", params);
        return send_message(message);
}

static void send_error(Json *request, int code, const char *text, Json *data) {
        Json *message = new_message();

        json_set(message, "id", json_object_get(json_get(request, "id")));

        Json *error = json_set(message, "error", json_new_object());
        json_set(error, "code", must(json_object_new_int(code)));
        json_set_string(error, "message", text);
        if (data)
                json_set(error, "data", data);
        (void) send_message(message);
}

static Json *new_cacheable_result(Json *request, uint64_t ttl_ms) {
        Json *result = json_new_object();

        if (stateless_version(request)) {
                json_set_unsigned(result, "ttlMs", ttl_ms);
                json_set_string(result, "cacheScope", "private");
        }
        return result;
}

static void send_introduction(Json *request, Json *result) {
        Json *capabilities = json_set(result, "capabilities", json_new_object());

        json_set(capabilities, "tools", json_new_object());
        json_set_bool(json_set(capabilities, "resources", json_new_object()), "subscribe", true);
        json_set_string(result, "instructions", hub_instructions);
        (void) mcp_send_result(request, result);
}

static void on_discover(Mcp *m, Json *request) {
        Json *result = new_cacheable_result(request, LIST_TTL_MS);

        json_set(result, "supportedVersions", json_new_strings(versions));
        send_introduction(request, result);
}

static void on_initialize(Mcp *m, Json *request) {
        const char *wanted = strempty(json_get_string(json_get(request, "params"), "protocolVersion"));
        Json *result = json_new_object();

        json_set_string(result, "protocolVersion",
                        strv_contains(versions + 1, wanted) ? wanted : versions[1]);
        json_set(result, "serverInfo", new_server_info());
        send_introduction(request, result);
}

static void on_ping(Mcp *m, Json *request) {
        (void) mcp_send_result(request, json_new_object());
}

static void on_list_tools(Mcp *m, Json *request) {
        Json *result = new_cacheable_result(request, LIST_TTL_MS),
             *tools = json_set(result, "tools", json_new_array());

        for (ToolId id = 0; id < _TOOL_MAX; id++) {
                Json *tool = json_append(tools, json_new_object());

                json_set_string(tool, "name", hub_tools[id].name);
                json_set_string(tool, "description", hub_tools[id].description);
                json_set(tool, "inputSchema", schema_describe(hub_tools[id].input));
                json_set_bool(json_set(tool, "annotations", json_new_object()), "readOnlyHint",
                              hub_tools[id].is_read_only);
        }
        (void) mcp_send_result(request, result);
}

static void on_call_tool(Mcp *m, Json *request) {
        for (ToolId id = 0; id < _TOOL_MAX; id++)
                if (json_string_is(json_get(request, "params"), "name", hub_tools[id].name))
                        return mcp_call_tool(m, request, id);
        send_error(request, RPC_INVALID_PARAMS, "There is no such tool.", NULL);
}

static void on_list_resources(Mcp *m, Json *request) {
        Json *result = new_cacheable_result(request, LIST_TTL_MS);

        json_append(json_set(result, "resources", json_new_array()), mcp_inbox_describe());
        (void) mcp_send_result(request, result);
}

static void on_list_templates(Mcp *m, Json *request) {
        Json *result = new_cacheable_result(request, LIST_TTL_MS);

        json_set(result, "resourceTemplates", json_new_array());
        (void) mcp_send_result(request, result);
}

/* Answers the request if it does not. */
static bool names_inbox(Json *request) {
        if (json_string_is(json_get(request, "params"), "uri", INBOX_URI))
                return true;

        send_error(request, stateless_version(request) ? RPC_INVALID_PARAMS : RPC_NO_SUCH_RESOURCE,
                   "The only resource is " INBOX_URI ".", NULL);
        return false;
}

static void on_read_resource(Mcp *m, Json *request) {
        Json *content = NULL;
        Error error;

        if (!names_inbox(request))
                return;
        if (mcp_inbox_read(m, &content, &error) < 0)
                return send_error(request, RPC_INTERNAL_ERROR, error.message, json_new_error(&error));

        Json *result = new_cacheable_result(request, 0);
        json_append(json_set(result, "contents", json_new_array()), content);
        (void) mcp_send_result(request, result);
}

static void on_subscribe(Mcp *m, Json *request) {
        if (!names_inbox(request))
                return;

        if (json_string_is(request, "method", "resources/unsubscribe"))
                mcp_inbox_unsubscribe(m, NULL);
        else if (!mcp_inbox_subscribe(m, NULL))
                return send_error(request, RPC_INTERNAL_ERROR, "There are too many subscriptions.", NULL);
        (void) mcp_send_result(request, json_new_object());
}

/* The request stays open until it is cancelled. Only the inbox changes, so nothing else is granted. */
static void on_listen(Mcp *m, Json *request) {
        Json *uris =
                json_get(json_get(json_get(request, "params"), "notifications"), "resourceSubscriptions");
        Json *params = json_new_object(), *granted = json_set(params, "notifications", json_new_object());

        for (size_t i = 0; i < json_length(uris); i++)
                if (streq(strempty(json_object_get_string(json_at(uris, i))), INBOX_URI) &&
                    mcp_inbox_subscribe(m, json_get(request, "id")))
                        json_set(granted, "resourceSubscriptions",
                                 json_new_strings((char *[]) { INBOX_URI, NULL }));

        json_set(json_set(params, "_meta", json_new_object()), META("subscriptionId"),
                 json_object_get(json_get(request, "id")));
        (void) mcp_send_notification("notifications/subscriptions/acknowledged", params);
}

static void on_cancelled(Mcp *m, Json *request_id) {
        if (request_id)
                mcp_inbox_unsubscribe(m, request_id);
        mcp_cancel(m, request_id);
}

static void on_request(Mcp *m, Json *request, const char *method) {
        static const struct {
                const char *method;
                void (*handle)(Mcp *m, Json *request);
        } handlers[] = {
                { "server/discover", on_discover },
                { "initialize", on_initialize },
                { "ping", on_ping },
                { "tools/list", on_list_tools },
                { "tools/call", on_call_tool },
                { "resources/list", on_list_resources },
                { "resources/templates/list", on_list_templates },
                { "resources/read", on_read_resource },
                { "resources/subscribe", on_subscribe },
                { "resources/unsubscribe", on_subscribe },
                { "subscriptions/listen", on_listen },
        };
        const char *version = stateless_version(request);

        if (version && !strv_contains(versions, version)) {
                Json *data = json_new_object();

                json_set(data, "supported", json_new_strings(versions));
                json_set_string(data, "requested", version);
                return send_error(request, RPC_UNSUPPORTED_VERSION, "Unsupported protocol version.", data);
        }

        for (size_t i = 0; i < ELEMENTSOF(handlers); i++)
                if (streq(method, handlers[i].method))
                        return handlers[i].handle(m, request);
        send_error(request, RPC_METHOD_NOT_FOUND, "There is no such method.", NULL);
}

static void on_line(Mcp *m, Bytes line) {
        _cleanup_json_ Json *message = NULL;
        Error error;

        if (text_trim(line).size == 0)
                return;
        if (json_parse(line, &message, &error) < 0)
                return send_error(NULL, RPC_PARSE_ERROR, error.message, NULL);

        const char *method = json_get_string(message, "method");
        if (!method) {
                if (!json_get(message, "result") && !json_get(message, "error"))
                        send_error(message, RPC_INVALID_REQUEST, "A request is one object with a method.",
                                   NULL);
        } else if (json_get(message, "id"))
                on_request(m, message, method);
        else if (streq(method, "notifications/cancelled"))
                on_cancelled(m, json_get(json_get(message, "params"), "requestId"));
}

typedef struct Input {
        Buffer line;
        bool is_skipping, has_ended;
} Input;

static void read_input(Mcp *m, Input *in) {
        uint8_t chunk[READ_SIZE];
        ssize_t n = read(STDIN_FILENO, chunk, sizeof(chunk));

        in->has_ended = n == 0 || (n < 0 && errno != EINTR && errno != EAGAIN);

        for (Bytes rest = in->has_ended ? BYTES("\n", 1) : BYTES(chunk, (size_t) MAX(n, 0));
             rest.size > 0;) {
                const uint8_t *newline = memchr(rest.data, '\n', rest.size);
                size_t size = newline ? (size_t) (newline - rest.data) + 1 : rest.size;

                if (in->line.size + size > LINE_SIZE_MAX && !EXCHANGE(in->is_skipping, true))
                        send_error(NULL, RPC_INVALID_REQUEST, "A message has at most 32 MiB.", NULL);
                if (!in->is_skipping)
                        buffer_append(&in->line, bytes_head(rest, size));
                rest = bytes_skip(rest, size);

                if (newline) {
                        if (!EXCHANGE(in->is_skipping, false))
                                on_line(m, buffer_bytes(&in->line));
                        buffer_done(&in->line);
                }
        }

        if (in->has_ended)
                mcp_cancel_waits(m);
}

static void serve(Mcp *m) {
        Input in = {};

        for (;;) {
                usec_t timeout = mcp_advance(m);
                usec_t inbox_timeout = mcp_inbox_advance(m);

                timeout = MIN(timeout, inbox_timeout);
                struct pollfd fds[] = {
                        { in.has_ended ? -1 : STDIN_FILENO, POLLIN },
                        { m->bus ? sd_bus_get_fd(m->bus) : -1,
                          (short) (m->bus ? MAX(sd_bus_get_events(m->bus), 0) : 0) },
                };

                if (m->is_fenced || ferror(stdout) || (in.has_ended && m->n_calls == 0))
                        break;

                (void) poll(fds, ELEMENTSOF(fds),
                            timeout == USEC_INFINITY ? -1 : (int) (timeout / USEC_PER_MSEC) + 1);
                if (fds[0].revents)
                        read_input(m, &in);
        }
        buffer_done(&in.line);
}

const char *mcp_project_directory(void) {
        return getenv("CLAUDE_PROJECT_DIR") ?: ".";
}

/* The directory's name for people, and a hash of its path against collisions. */
static char *project_hub_id(const char *directory) {
        char name[NAME_SIZE];
        uint32_t hash = 2166136261U;

        for (const char *p = directory; *p; p++)
                hash = (hash ^ (uint8_t) *p) * 16777619U;
        name_derive(basename(directory), "", name);
        return xasprintf("%.40s-%08x", name, hash);
}

static int run_mcp(const Cli *cli, Error *error) {
        _cleanup_(mcp_done) Mcp m = { .answered = json_new_array(), .is_exact = cli_option(cli, "hub-id") };
        _cleanup_free_ char *project = realpath(mcp_project_directory(), NULL);
        _cleanup_free_ char *shown = text_line(bytes_from_string(strempty(project)), 200);
        char session_id[RANDOM_ID_SIZE];

        TAILQ_INIT(&m.calls);
        random_id_make(session_id);
        m.session_id = xstrdup(isempty(getenv("CLAUDE_CODE_SESSION_ID")) ? session_id :
                                                                           getenv("CLAUDE_CODE_SESSION_ID"));
        m.description = xasprintf("process %d in %s", getpid(), shown);
        m.hub_id = m.is_exact ? xstrdup(cli_option(cli, "hub-id")) : project_hub_id(strempty(project));

        int r;
        if ((r = mcp_budget_parse(cli, &m.budget, error)) < 0 ||
            (r = client_open(&m.hub, cli, &hub_service, error)) < 0)
                return r;
        m.hub.patience = HUB_PATIENCE;

        /* A hub that is missing is something for the model to tell the user of, so the tools report it. */
        if (mcp_attach(&m, error) < 0 &&
            (error->code == ERROR_HUB_ID_HELD || error->code == ERROR_INVALID_ARGUMENT))
                return -EBUSY;

        signal(SIGPIPE, SIG_IGN);
        m.inbox.subscriptions = json_new_array();
        serve(&m);
        mcp_inbox_done(&m.inbox);
        return m.is_fenced ? error_set(error, ERROR_HUB_FENCED,
                                       "A newer connection has taken the hub id %s over.", m.hub_id) :
                             0;
}

const Verb verb_mcp = {
        "mcp",
        "",
        "Serve the hub's tools to an MCP client",
        run_mcp,
        0,
        0,
        OPTIONS(SESSION_OPTIONS),
        .details = "  claude mcp add nfltr -- nfltrctl mcp\n",
};
