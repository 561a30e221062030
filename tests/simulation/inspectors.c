/* Who reads agents' files, in one seed of four, and their audit. It stands in for the tools' D-Bus side. */

#include "bus.h"
#include "hub/inspection.h"

#define LOOKS_MAX 24
/* The hub's own limit, and then time for its commit. */
#define ANSWER_BOUND (20 * USEC_PER_SEC)
#define REPLY_BOUND USEC_PER_SEC

typedef struct Look {
        Host *hub;
        /* Each has a path of its own. The stand-in for a worker gives the agent's id and the path back. */
        char path[2], agent_id[AGENT_ID_SIZE];
        /* Until the hub has let go of it. */
        sd_bus_message *call;
        bool is_answered;
} Look;

static Look looks[LOOKS_MAX];
static size_t n_looks;

#define FOREACH_LOOK(l) for (Look *l = looks; (l) < looks + n_looks; (l)++)

int find_agent(const ToolCall *t, const char *typed, Agent **ret, Error *error) {
        *ret = model_agent(&t->engine->model, typed);
        return *ret ? 0 : error_set(error, ERROR_NOT_FOUND, "There is no such agent.");
}

static void on_reply(sd_bus_message *m, const Error *error) {
        Look *l = m->userdata;
        _cleanup_free_ char *expected = xasprintf("\"%s %s\"", l->agent_id, l->path);

        trace("answers the look %s: %s", l->path, error ? error->message : buffer_string(&m->answers));
        tally(!error                             ? "inspection: answered" :
              error->code == ERROR_STREAM_ERROR  ? "inspection: timed out" :
              error->code == ERROR_AGENT_OFFLINE ? "inspection: node offline" :
                                                   "inspection: refused");
        require(!EXCHANGE(l->is_answered, true), "The look %s was answered twice.", l->path);
        require(error || strstr(buffer_string(&m->answers), expected), "The look %s got another's answer.",
                l->path);
}

static void check_reply(void *userdata) {
        Look *l = userdata;

        require(l->is_answered, "The look %s has had no answer in time.", l->path);
        require(l->call->n_references == 1, "The hub has leaked the look %s.", l->path);
        l->call = sd_bus_message_unref(l->call);
}

static void await_reply(void *userdata) {
        later(world.current, REPLY_BOUND, check_reply, userdata);
}

static void call_hub(void *userdata) {
        _cleanup_json_ Json *arguments = json_new_object();
        Look *l = userdata;
        Manager *m = l->hub->manager;
        Error error;

        l->call = new0(sd_bus_message, 1);
        *l->call = (sd_bus_message) { 1, on_reply, l };
        json_set_string(arguments, "agent_id", l->agent_id);
        json_set_string(arguments, "path", l->path);

        ToolCall t = { m, manager_engine(m), l->call, .arguments = arguments };

        if ((one_in(2) ? list_files : read_workspace_file)(&t, &error) < 0)
                (void) bus_reply_error(l->call, &error);
        later(l->hub, ANSWER_BOUND, await_reply, l);
}

/* They come in bursts, so that some wait at the node. */
static void ask(void *userdata) {
        Host *hub;
        const char *agent_id = jobs_pick_agent(&hub);

        if (isempty(agent_id) || !host_is_live(hub) || hub->frozen_until > world.now)
                return;

        for (size_t n = one_in(4) ? 6 : 1; n > 0 && n_looks < LOOKS_MAX; n--) {
                Look *l = &looks[n_looks];

                *l = (Look) { hub, { (char) ('a' + n_looks++) } };
                STRING_COPY(l->agent_id, agent_id);
                later(hub, 0, call_hub, l);
        }
}

void inspectors_plan(const usec_t *times, size_t n_times) {
        n_looks = 0;
        for (size_t n = world.has_inspection ? 1 + roll(8) : 0; n > 0; n--) {
                usec_t time = times[roll(n_times)] + roll(RUN_TIME_MAX);

                later(NULL, time, ask, NULL);
                world.calm = MAX(world.calm, world.now + time);
        }
}

void inspectors_disconnect(Host *hub) {
        inspections_client_gone(hub->manager, NULL, &(Error) { ERROR_STREAM_ERROR, "The caller is gone." });
}

void inspectors_restart(Host *hub) {
        FOREACH_LOOK(l) {
                if (l->hub != hub || !l->call)
                        continue;

                require(l->call->n_references == 1, "The hub has leaked the look %s.", l->path);
                l->call = sd_bus_message_unref(l->call);
        }
}

bool inspectors_are_done(void) {
        FOREACH_LOOK(l) {
                if (l->call)
                        return false;
        }
        return true;
}
