#include "base/log.h"
#include "hub/bus.h"
#include "hub/hooks.h"
#include "hub/story.h"
#include "hub/views.h"
#include "net/key-file.h"

/* A prompt of the largest size in which every byte is escaped, and then some. */
#define ARGUMENTS_SIZE_MAX (7 * PROMPT_SIZE_MAX)

/* Any valid id is an object. It comes into being with its first call. */
static int find_object(sd_bus *bus, const char *path, const char *interface, void *userdata, void **ret,
                       sd_bus_error *error) {
        _cleanup_free_ char *id = bus_object_id(path, HUB_HUBS_PATH);

        *ret = userdata;
        return name_is_valid(id);
}

static int enumerate(sd_bus *bus, const char *prefix, void *userdata, char ***ret, sd_bus_error *error) {
        const Model *model = &((Manager *) userdata)->engine.model;
        char **paths = *ret = new0(char *, model->n_hubs + 1);
        const Hub *hub;

        TAILQ_FOREACH(hub, &model->hubs, link)
                *paths++ = bus_object_path(HUB_HUBS_PATH, hub->id);
        return 0;
}

static int begin_call(Manager *m, sd_bus_message *call, ToolCall *ret, Error *error) {
        _cleanup_free_ char *id = bus_object_id(sd_bus_message_get_path(call), HUB_HUBS_PATH);

        *ret = (ToolCall) { m, manager_engine(m), call };
        return caller_of(m, call, &ret->client, error) < 0 ? -EPERM :
                                                             engine_hub(ret->engine, id, &ret->hub, error);
}

/* Returns 1. The message may quote the arguments, so the journal gets only the code. */
static int refuse(ToolId tool, sd_bus_message *call, const Error *error) {
        if (tool == TOOL_SPAWN_AGENT || tool == TOOL_SPAWN_AGENTS || tool == TOOL_SEND_MESSAGE) {
                _cleanup_free_ char *id = bus_object_id(sd_bus_message_get_path(call), HUB_HUBS_PATH);
                const char *uid = bus_caller_uid(call), *reason = error_name(error->code);

                log_record(RECORD(REFUSED, .hub_id = id, .uid = uid, .reason = reason),
                           "Refused %s in the hub id %s to uid %s: %s.", hub_tools[tool].name, id, uid,
                           reason);
        }
        return bus_reply_error(call, error);
}

static int call_tool(Manager *m, ToolId tool, sd_bus_message *call, Json *arguments) {
        ToolCall t;
        Error error;

        if (begin_call(m, call, &t, &error) < 0 ||
            schema_check(hub_tools[tool].input, arguments, &error) < 0)
                return refuse(tool, call, &error);

        t.arguments = arguments;
        m->asking = call;
        int r = tools_call(tool, &t, &error);
        m->asking = NULL;
        return r < 0 ? refuse(tool, call, &error) : 1;
}

static int parse_object(const char *text, Json **ret, Error *error) {
        if (strlen(text) > ARGUMENTS_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "The arguments are too large. A prompt has at most 4 MiB.");
        return json_parse(bytes_from_string(isempty(text) ? "{}" : text), ret, error);
}

static int method_tool(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *arguments = NULL;
        const char *text;
        ToolId tool = 0;
        Error error;

        while (!streq(strempty(hub_tools[tool].method), sd_bus_message_get_member(call)))
                tool++;

        int r = sd_bus_message_read(call, "s", &text);
        if (r < 0)
                return r;
        if (parse_object(text, &arguments, &error) < 0)
                return refuse(tool, call, &error);
        return call_tool(userdata, tool, call, arguments);
}

static int method_spawn(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *arguments = json_new_object(), *constraints = NULL;
        const char *prompt, *text;
        Error error;

        int r = sd_bus_message_read(call, "ss", &prompt, &text);
        if (r < 0)
                return r;
        if (parse_object(text, &constraints, &error) < 0)
                return refuse(TOOL_SPAWN_AGENT, call, &error);

        json_set_string(arguments, "prompt", prompt);
        json_set(arguments, "constraints", TAKE_PTR(constraints));
        return call_tool(userdata, TOOL_SPAWN_AGENT, call, arguments);
}

static int method_wait(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_json_ Json *arguments = json_new_object();
        const char *agent_id;
        uint64_t timeout_ms;

        int r = sd_bus_message_read(call, "st", &agent_id, &timeout_ms);
        if (r < 0)
                return r;

        json_append(json_set(arguments, "agent_ids", json_new_array()),
                    json_new_text(bytes_from_string(agent_id)));
        json_set_unsigned(arguments, "timeout_ms", timeout_ms);
        return call_tool(userdata, TOOL_WAIT_FOR_AGENTS, call, arguments);
}

/* Acknowledge and Release. From a caller that only looks into a session's hub id, they do nothing. */
static int method_settle(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        bool acknowledges = streq(sd_bus_message_get_member(call), "Acknowledge");
        const uint64_t *seqs;
        size_t size;
        ToolCall t;
        Error error;

        int r = sd_bus_message_read_array(call, 't', (const void **) &seqs, &size);
        if (r < 0)
                return r;
        if (begin_call(userdata, call, &t, &error) < 0)
                return bus_reply_error(call, &error);

        t.manager->asking = call;
        for (size_t i = 0; i < size / sizeof(*seqs) && client_may_consume(t.client, t.hub); i++)
                if (acknowledges)
                        engine_acknowledge(t.engine, t.hub, seqs[i]);
                else
                        engine_release(t.engine, t.hub, t.client, seqs[i]);
        t.manager->asking = NULL;
        return manager_reply_values(userdata, call, "");
}

static int method_cancel_wait(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        uint64_t cookie;
        ToolCall t;
        Error error;

        int r = sd_bus_message_read(call, "t", &cookie);
        if (r < 0)
                return r;
        if (begin_call(userdata, call, &t, &error) < 0)
                return bus_reply_error(call, &error);

        tools_cancel_wait(t.engine, t.client, cookie);
        return manager_reply_values(userdata, call, "");
}

static int method_set_budget(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Budget budget;
        ToolCall t;
        Error error;

        int r = sd_bus_message_read(call, "td", &budget.max_tokens, &budget.max_usd);
        if (r < 0)
                return r;
        if (begin_call(userdata, call, &t, &error) < 0 ||
            engine_set_budget(t.engine, t.hub, budget, &error) < 0)
                return bus_reply_error(call, &error);
        return manager_reply_values(userdata, call, "");
}

static int method_peek_inbox(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        uint64_t after_seq, timeout_ms;
        ToolCall t;
        Error error;

        int r = sd_bus_message_read(call, "tt", &after_seq, &timeout_ms);
        if (r < 0)
                return r;
        if (begin_call(userdata, call, &t, &error) < 0 || inbox_peek(&t, after_seq, timeout_ms, &error) < 0)
                return bus_reply_error(call, &error);
        return 1;
}

/* It is no tool, so that no model is offered it. */
static int method_read_hook_secret(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        char secret[KEY_HEX_SIZE];
        Manager *m = userdata;
        const char *name;
        Hook *hook;
        ToolCall t;
        Error error;

        int r = sd_bus_message_read(call, "s", &name);
        if (r < 0)
                return r;
        if (begin_call(userdata, call, &t, &error) < 0 ||
            engine_find_hook(t.engine, t.hub, name, &hook, &error) < 0)
                return bus_reply_error(call, &error);

        hook_secret(t.engine, hook, secret);
        if (streq(sd_bus_message_get_member(call), "ReadHookSecret"))
                return manager_reply_values(m, call, "s", secret);
        if (hook_is_github(hook))
                return bus_refuse(call, ERROR_INVALID_ARGUMENT,
                                  "This hook takes GitHub's signature, which curl cannot make. Add one "
                                  "without --github.");
        if (member_require_joined(&m->member, &error) < 0)
                return bus_reply_error(call, &error);

        _cleanup_free_ char *config =
                hook_curl_config(&member_identity(&m->member)->relay, hook->id, secret);

        return manager_reply_values(m, call, "s", config);
}

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        _cleanup_free_ char *id = bus_object_id(path, HUB_HUBS_PATH);
        const Hub *hub = model_hub(&((Manager *) userdata)->engine.model, id);

        if (streq(property, "Id"))
                return sd_bus_message_append(reply, "s", id);
        return sd_bus_message_append(reply, "t", hub ? hub->last_seq : 0);
}

static const sd_bus_vtable *hub_vtable(void) {
        static const sd_bus_vtable tool =
                BUS_METHOD("", SD_BUS_ARGS("s", arguments), SD_BUS_RESULT("s", result), method_tool);
        static const sd_bus_vtable fixed[] = {
                SD_BUS_VTABLE_START(0),
                BUS_CONSTANT("Id", "s", get_property),
                BUS_PROPERTY("LastSeq", "t", get_property),
                BUS_METHOD("Spawn", SD_BUS_ARGS("s", prompt, "s", constraints),
                           SD_BUS_RESULT("s", agent_id, "o", agent), method_spawn),
                BUS_METHOD("Wait", SD_BUS_ARGS("s", agent_id, "t", timeout_ms),
                           SD_BUS_RESULT("t", seq, "u", turn, "s", state, "s", reason), method_wait),
                BUS_METHOD("Acknowledge", SD_BUS_ARGS("at", seqs), SD_BUS_NO_RESULT, method_settle),
                BUS_METHOD("Release", SD_BUS_ARGS("at", seqs), SD_BUS_NO_RESULT, method_settle),
                BUS_METHOD("CancelWait", SD_BUS_ARGS("t", cookie), SD_BUS_NO_RESULT, method_cancel_wait),
                BUS_METHOD("SetBudget", SD_BUS_ARGS("t", max_tokens, "d", max_usd), SD_BUS_NO_RESULT,
                           method_set_budget),
                BUS_METHOD("PeekInbox", SD_BUS_ARGS("t", after_seq, "t", timeout_ms),
                           SD_BUS_RESULT("s", result), method_peek_inbox),
                BUS_METHOD("ReadHookSecret", SD_BUS_ARGS("s", name), SD_BUS_RESULT("s", secret),
                           method_read_hook_secret),
                BUS_METHOD("ReadHookCurlConfig", SD_BUS_ARGS("s", name), SD_BUS_RESULT("s", config),
                           method_read_hook_secret),
                SD_BUS_SIGNAL_WITH_ARGS("Event", SD_BUS_ARGS("t", seq, "s", kind, "s", source), 0),
                SD_BUS_SIGNAL_WITH_ARGS(
                        "Completed",
                        SD_BUS_ARGS("t", seq, "s", agent_id, "u", turn, "s", state, "s", reason), 0),
        };
        static sd_bus_vtable all[ELEMENTSOF(fixed) + _TOOL_MAX + 1];

        sd_bus_vtable *entry = mempcpy(all, fixed, sizeof(fixed));
        for (ToolId id = 0; id < _TOOL_MAX; id++)
                if (hub_tools[id].method) {
                        *entry = tool;
                        entry++->x.method.member = hub_tools[id].method;
                }
        *entry = (sd_bus_vtable) SD_BUS_VTABLE_END;
        return all;
}

int hub_bus_add_objects(sd_bus *bus, void *userdata) {
        int r = sd_bus_add_fallback_vtable(bus, NULL, HUB_HUBS_PATH, HUB_INTERFACE, hub_vtable(),
                                           find_object, userdata);

        return r < 0 ? r : sd_bus_add_node_enumerator(bus, NULL, HUB_HUBS_PATH, enumerate, userdata);
}

/* A copy, since the agent may be archived by the time of the commit. */
typedef struct Announcement {
        Manager *manager;
        char *path, agent_id[AGENT_ID_SIZE], source[NAME_SIZE];
        uint64_t seq;
        /* 0 for an event. */
        uint32_t turn;
        Worker__State state;
        ErrorCode reason;
        SourceKind kind;
        /* For the tally, which leaves out a superseded outcome. */
        bool counts;
        usec_t duration;
} Announcement;

static void emit_completed(sd_bus *bus, void *userdata) {
        const Announcement *a = userdata;

        if (a->turn == 0)
                (void) sd_bus_emit_signal(bus, a->path, HUB_INTERFACE, "Event", "tss", a->seq,
                                          source_kind_name(a->kind), a->source);
        else
                (void) sd_bus_emit_signal(bus, a->path, HUB_INTERFACE, "Completed", "tsuss", a->seq,
                                          a->agent_id, a->turn, state_name(a->state), error_name(a->reason));
        (void) sd_bus_emit_properties_changed(bus, a->path, HUB_INTERFACE, "LastSeq", NULL);
}

static void release_announcement(void *payload, const Error *error) {
        Announcement *a = payload;

        if (!error)
                bus_service_emit(a->manager->bus, emit_completed, a);
        if (!error && a->counts)
                tally_add(&a->manager->tally, a->state, a->reason, a->duration);
        free(a->path);
        free(a);
}

void hub_bus_completed(void *userdata, const Completion *c) {
        Announcement *a = new0(Announcement, 1);
        const Hub *hub = completion_hub(c);
        Manager *m = userdata;

        *a = (Announcement) { m, bus_object_path(HUB_HUBS_PATH, hub->id), .seq = c->seq, .state = c->state,
                              .reason = c->reason };
        if (c->event) {
                a->kind = c->event->kind;
                STRING_COPY(a->source, c->event->source);
        } else {
                STRING_COPY(a->agent_id, c->turn->agent->id);
                a->turn = c->turn->number;
                a->counts = !c->is_superseded;
                a->duration = usec_until(m->engine.now, c->turn->created);
                story_ended_turn(m, c);
        }
        gate_hold(m->gate, release_announcement, a);
        inbox_changed(m, hub);
}
