/* Tool calls in flight. They overlap, outlast a restart of the hub, and lose no completion when cancelled.
 */

#include "nfltrctl/edits.h"
#include "nfltrctl/hook-secret.h"
#include "nfltrctl/local-work.h"
#include "nfltrctl/mcp-frame.h"
#include "nfltrctl/mcp.h"

#define CALLS_MAX 256
#define PROGRESS_INTERVAL (15 * USEC_PER_SEC)
#define CALL_TIMEOUT (WAIT_TIMEOUT_MAX_MS * USEC_PER_MSEC + USEC_PER_MINUTE)
#define SENDS_MAX 100

struct ToolCall {
        TAILQ_ENTRY(ToolCall) link;
        Json *request, *arguments;
        ToolId tool;
        /* Ours, to add to the hub's result. */
        char *note;
        bool is_cancelled;

        sd_bus_slot *slot;
        uint64_t cookie;
        sd_bus_message *reply;
        unsigned n_sends, n_progress;
        usec_t progress_at;
};

static void unsend(ToolCall *c) {
        c->slot = sd_bus_slot_unref(c->slot);
        c->reply = sd_bus_message_unref(c->reply);
}

static void call_free(Mcp *m, ToolCall *c) {
        TAILQ_REMOVE(&m->calls, c, link);
        m->n_calls--;
        unsend(c);
        json_object_put(c->request);
        json_object_put(c->arguments);
        free(c->note);
        free(c);
}

static bool send_tool_result(Json *request, Json *value, bool is_error) {
        Json *result = json_new_object(), *content = json_set(result, "content", json_new_array());
        Json *block = json_append(content, json_new_object());

        json_set_string(block, "type", "text");
        json_set_string(block, "text", json_format(value));
        json_set(result, "structuredContent", json_object_get(value));
        json_set_bool(result, "isError", is_error);
        return mcp_send_result(request, result);
}

static void call_fail(Mcp *m, ToolCall *c, const Error *error) {
        _cleanup_json_ Json *value = json_new_error(error);

        if (!c->is_cancelled)
                (void) send_tool_result(c->request, value, true);
        m->is_fenced |= error->code == ERROR_HUB_FENCED;
        call_free(m, c);
}

static int on_message(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Mcp *m = userdata;

        /* On a bus anyone could have sent it, so there the next call finds out. */
        m->is_fenced |= sd_bus_message_is_signal(message, HUB_MANAGER_INTERFACE, "Fenced") > 0 &&
                        !sd_bus_is_bus_client(m->bus);
        return 0;
}

/* A new connection knows nothing of the calls on the old one. */
static void follow_connection(Mcp *m) {
        ToolCall *c;

        if (m->bus == m->hub.bus)
                return;

        TAILQ_FOREACH(c, &m->calls, link)
                unsend(c);
        sd_bus_unref(EXCHANGE(m->bus, sd_bus_ref(m->hub.bus)));
        if (m->bus)
                (void) sd_bus_add_filter(m->bus, NULL, on_message, m);
}

/* A hub that has restarted has forgotten who holds what, so this comes before every call. */
int mcp_attach(Mcp *m, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *id;

        int r = client_call(&m->hub, (Method) { "AttachSession" }, &reply, error, "sbsst", m->hub_id,
                            m->is_exact, m->session_id, m->description, m->epoch);
        follow_connection(m);
        if (r < 0)
                return r;
        if (sd_bus_message_read(reply, "st", &id, &m->epoch) <= 0)
                return malformed_reply(error);

        string_replace(&m->hub_id, id);
        m->is_exact = true;
        return mcp_budget_apply(m, error);
}

static void settle(Mcp *m, const char *method, Json *seqs) {
        Error error;

        if (json_length(seqs) == 0)
                return;

        /* Again if the hub restarted in between, since it then ignored a caller that held nothing. */
        do
                if (mcp_attach(m, &error) < 0 || hub_settle(&m->hub, m->hub_id, method, seqs, &error) < 0)
                        return print_note("nfltrctl: %s", error.message);
        while (m->bus != m->hub.bus);
}

static int on_reply(sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        ((ToolCall *) userdata)->reply = sd_bus_message_ref(reply);
        return 1;
}

static void call_send(Mcp *m, ToolCall *c) {
        _cleanup_message_ sd_bus_message *call = NULL;
        Error error = { ERROR_DAEMON_UNREACHABLE, "The hub keeps hanging up. Its log says why." };

        if (c->is_cancelled || ++c->n_sends > SENDS_MAX || mcp_attach(m, &error) < 0)
                return call_fail(m, c, &error);

        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, m->hub_id),
                            *text = json_format_for_bus(c->arguments);

        /* If this fails the connection is lost, and the next round tries a new one. */
        if (sd_bus_message_new_method_call(m->bus, &call, HUB_BUS_NAME, path, HUB_INTERFACE,
                                           hub_tools[c->tool].method) >= 0 &&
            sd_bus_message_append(call, "s", text) >= 0 &&
            sd_bus_call_async(m->bus, &c->slot, call, on_reply, c, CALL_TIMEOUT) >= 0)
                (void) sd_bus_message_get_cookie(call, &c->cookie);
}

static void remember(Mcp *m, const ToolCall *c, Json *seqs) {
        Json *entry = json_append(m->answered, json_new_object());

        json_set(entry, "id", json_object_get(json_get(c->request, "id")));
        json_set(entry, "seqs", json_object_get(seqs));
        if (json_length(m->answered) > ANSWERED_KEPT)
                (void) json_object_array_del_idx(m->answered, 0, 1);
}

static void call_finish(Mcp *m, ToolCall *c) {
        _cleanup_json_ Json *result = NULL, *seqs = json_new_array();
        const sd_bus_error *failure = sd_bus_message_get_error(c->reply);
        Error error;

        if (failure ? error_from_bus(&error, failure) < 0 : reply_to_json(c->reply, &result, &error) < 0)
                return error.code == ERROR_DAEMON_UNREACHABLE ? unsend(c) : call_fail(m, c, &error);
        if (hook_secret_follow(&m->hub, m->hub_id, c->tool, result, &error) < 0)
                return call_fail(m, c, &error);

        add_seqs(seqs, json_get(result, "completions"));
        add_seqs(seqs, json_get(result, "events"));

        mcp_frame_untrusted(result);
        if (c->note)
                json_set_string(result, "note", c->note);

        bool is_consumed = !c->is_cancelled && send_tool_result(c->request, result, false) &&
                           !json_get(c->arguments, "ack");
        if (is_consumed && json_length(seqs) > 0)
                remember(m, c, seqs);

        call_free(m, c);
        settle(m, is_consumed ? "Acknowledge" : "Release", seqs);
}

static void call_fetch_branch(Mcp *m, ToolCall *c) {
        _cleanup_json_ Json *result = NULL;
        Error error;

        if (fetch_branch(&m->hub, json_get_string(c->arguments, "agent_id"), mcp_project_directory(),
                         json_get_string(c->arguments, "repo"), &result, &error) < 0)
                return call_fail(m, c, &error);

        (void) send_tool_result(c->request, result, false);
        call_free(m, c);
}

static bool takes_argument(ToolId tool, const char *name) {
        const Field *field = hub_tools[tool].input;

        while (field->name && !streq(field->name, name))
                field++;
        return field->name;
}

void mcp_call_tool(Mcp *m, Json *request, ToolId tool) {
        Json *arguments = json_get(json_get(request, "params"), "arguments");
        ToolCall *c = new0(ToolCall, 1);
        char request_id[RANDOM_ID_SIZE];
        Error error;

        *c = (ToolCall) { .request = json_object_get(request),
                          .arguments = json_object_get(arguments) ?: json_new_object(),
                          .tool = tool,
                          .progress_at = clock_now(CLOCK_MONOTONIC) + PROGRESS_INTERVAL };
        TAILQ_INSERT_TAIL(&m->calls, c, link);

        if (++m->n_calls > CALLS_MAX)
                return call_fail(m, c,
                                 &(Error) { ERROR_LIMIT_EXCEEDED, "Too many tool calls are in flight." });
        if (schema_check(hub_tools[tool].input, c->arguments, &error) < 0)
                return call_fail(m, c, &error);

        /* With an id, the call can be repeated if the hub restarts under it. */
        if (takes_argument(tool, "request_id") && isempty(json_get_string(c->arguments, "request_id"))) {
                random_id_make(request_id);
                json_set_string(c->arguments, "request_id", request_id);
        }

        if (tool == TOOL_FETCH_BRANCH)
                return call_fetch_branch(m, c);
        if ((tool == TOOL_SPAWN_AGENT || tool == TOOL_SPAWN_AGENTS) &&
            local_work_send(&m->hub, json_get(c->arguments, "constraints"), mcp_project_directory(),
                            &c->note, &error) < 0)
                call_fail(m, c, &error);
}

static void call_cancel(Mcp *m, ToolCall *c) {
        _cleanup_free_ char *path = bus_object_path(HUB_HUBS_PATH, m->hub_id);

        c->is_cancelled = true;
        if (c->tool == TOOL_WAIT_FOR_AGENTS && c->slot)
                (void) sd_bus_call_method_async(m->bus, NULL, HUB_BUS_NAME, path, HUB_INTERFACE,
                                                "CancelWait", NULL, NULL, "t", c->cookie);
}

void mcp_cancel(Mcp *m, Json *request_id) {
        ToolCall *c;

        TAILQ_FOREACH(c, &m->calls, link)
                if (json_object_equal(json_get(c->request, "id"), request_id))
                        return call_cancel(m, c);

        /* The client has thrown the reply away. */
        for (size_t i = json_length(m->answered); i > 0; i--)
                if (json_object_equal(json_get(json_at(m->answered, i - 1), "id"), request_id)) {
                        settle(m, "Release", json_get(json_at(m->answered, i - 1), "seqs"));
                        (void) json_object_array_del_idx(m->answered, i - 1, 1);
                        return;
                }
}

void mcp_cancel_waits(Mcp *m) {
        ToolCall *c;

        TAILQ_FOREACH(c, &m->calls, link)
                if (c->tool == TOOL_WAIT_FOR_AGENTS)
                        call_cancel(m, c);
}

/* Progress keeps a client from timing a long wait out. Returns how long it is until the next. */
static usec_t send_progress(ToolCall *c) {
        Json *token = json_get(json_get(json_get(c->request, "params"), "_meta"), "progressToken");
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (!token || c->is_cancelled)
                return USEC_INFINITY;

        if (now >= c->progress_at) {
                Json *params = json_new_object();

                json_set(params, "progressToken", json_object_get(token));
                json_set_unsigned(params, "progress", ++c->n_progress);
                json_set_string(params, "message", "Waiting for agents");
                (void) mcp_send_notification("notifications/progress", params);
                c->progress_at = now + PROGRESS_INTERVAL;
        }
        return c->progress_at - now;
}

/* A cancelled wait may have leased completions. A later wait would miss them until they are released. */
static bool is_held_back(const Mcp *m, const ToolCall *c) {
        for (const ToolCall *earlier = TAILQ_FIRST(&m->calls); earlier != c;
             earlier = TAILQ_NEXT(earlier, link))
                if (earlier->is_cancelled && earlier->tool == TOOL_WAIT_FOR_AGENTS)
                        return c->tool == TOOL_WAIT_FOR_AGENTS;
        return false;
}

usec_t mcp_advance(Mcp *m) {
        usec_t timeout = USEC_INFINITY;
        ToolCall *c;

        do {
                int r = 0;

                follow_connection(m);
                while (m->bus && (r = sd_bus_process(m->bus, NULL)) > 0)
                        continue;
                if (r < 0) {
                        m->hub.bus = sd_bus_close_unref(m->hub.bus);
                        follow_connection(m);
                }

                TAILQ_FOREACH(c, &m->calls, link)
                        if (c->reply || (!c->slot && !is_held_back(m, c))) {
                                (c->reply ? call_finish : call_send)(m, c);
                                break;
                        }
        } while (c);

        TAILQ_FOREACH(c, &m->calls, link) {
                usec_t due = send_progress(c);

                timeout = MIN(timeout, due);
        }
        return timeout;
}

void mcp_done(Mcp *m) {
        TAILQ_FOREACH_SAFE(c, &m->calls, link)
                call_free(m, c);
        sd_bus_unref(m->bus);
        client_done(&m->hub);
        json_object_put(m->answered);
        free(m->hub_id);
        free(m->session_id);
        free(m->description);
}
