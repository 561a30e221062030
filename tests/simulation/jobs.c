/* Requests, each repeated under its request id until the hub has answered it. */

#include "bus.h"

#define RETRY_DELAY (3 * USEC_PER_SEC)

typedef enum JobKind {
        JOB_SPAWN,
        JOB_MESSAGE,
        JOB_STOP,
} JobKind;

typedef struct Job Job;
struct Job {
        JobKind kind;
        Host *hub;
        Inbox inbox;
        /* Its prompt and its request id: one letter. */
        char text[2];
        const char *constraints;
        /* The spawn that a message or a stop is for. */
        const Job *target;

        bool has_begun, is_done, is_void;
        char agent_id[AGENT_ID_SIZE];
};

static Job jobs[JOBS_MAX];
static size_t n_jobs;

static void on_reply(sd_bus_message *m, const Error *error) {
        Job *job = m->userdata;

        if (error)
                return;

        trace("has done the job %s for %s", job->text, m->agent_id);
        /* A reply may be lost. */
        job->is_done = !one_in(8);
        STRING_COPY(job->agent_id, m->agent_id);
        if (job->kind == JOB_SPAWN)
                audit_spawned(job->hub, job - jobs, m->agent_id);
        else if (job->kind == JOB_MESSAGE)
                audit_sent(job->hub, job - jobs, m->agent_id);
}

static int spawn(Engine *e, const Job *job, char ret_agent_id[static AGENT_ID_SIZE], Error *error) {
        _cleanup_json_ Json *constraints = NULL;
        Hub *hub;

        if (engine_hub(e, inbox_name(job->inbox), &hub, error) < 0 ||
            (job->constraints && json_parse(bytes_from_string(job->constraints), &constraints, error) < 0))
                violation("%s", error->message);
        return engine_spawn(e, hub, &(Spawn) { bytes_from_string(job->text), constraints, job->text },
                            ret_agent_id, error);
}

static int follow_up(Engine *e, const Job *job, char ret_agent_id[static AGENT_ID_SIZE], Error *error) {
        Agent *agent = model_agent(&e->model, job->target->agent_id);

        if (!agent)
                return -ENOENT;

        string_copy(ret_agent_id, AGENT_ID_SIZE, agent->id);
        if (job->kind == JOB_MESSAGE)
                return engine_send(e, agent, bytes_from_string(job->text), job->text, &(PastRequest) {},
                                   error);

        audit_stopping(job->hub, agent->id);
        engine_stop(e, agent, ERROR_STOPPED, "Enough.");
        return 0;
}

static void call_hub(void *userdata) {
        Job *job = userdata;
        sd_bus_message reply = { .on_reply = on_reply, .userdata = job };
        Error error;

        if (job->is_done || job->is_void)
                return;

        if ((job->kind == JOB_SPAWN ? spawn : follow_up)(manager_engine(job->hub->manager), job,
                                                         reply.agent_id, &error) < 0)
                job->is_done = true;
        else
                bus_reply(reply);
        readers_start(job->hub);
}

static void attempt(void *userdata) {
        Job *job = userdata;

        if (job->is_done || job->is_void)
                return;

        job->has_begun = true;
        if (job->hub->frozen_until <= world.now)
                later(job->hub, 0, call_hub, job);
        later(NULL, RETRY_DELAY, attempt, job);
}

size_t jobs_plan(usec_t window, usec_t ret_times[static JOBS_MAX]) {
        static const char *const constraints[] = {
                NULL,
                NULL,
                NULL,
                "{\"machine\":\"node0\"}",
                "{\"mutates_workspace\":true}",
                "{\"mutates_workspace\":true,\"timeout_ms\":20000}",
                "{\"timeout_ms\":200000}",
        };

        /* Some callers come before the daemons have found each other. */
        usec_t start = one_in(3) ? 0 : 20 * world.latency;

        n_jobs = 1 + roll(one_in(8) ? JOBS_MAX : 8);
        for (size_t i = 0; i < n_jobs; i++) {
                const Job *earlier = &jobs[roll(i)];
                Job *job = &jobs[i];

                *job = (Job) { JOB_SPAWN,
                               &world.hubs[roll(world.n_hubs)],
                               roll(_INBOX_MAX),
                               { (char) ('A' + i) },
                               constraints[roll(ELEMENTSOF(constraints))] };
                ret_times[i] = one_in(2) && i > 0 ? ret_times[i - 1] : start + roll(window);

                if (i > 0 && one_in(3)) {
                        job->kind = one_in(2) ? JOB_STOP : JOB_MESSAGE;
                        job->target = earlier->target ?: earlier;
                        job->hub = earlier->hub;
                        ret_times[i] = ret_times[earlier - jobs] + roll_span(RUN_TIME_MAX);
                }
                later(NULL, ret_times[i], attempt, job);
                world.calm = MAX(world.calm, world.now + ret_times[i]);
        }
        return n_jobs;
}

const char *jobs_pick_agent(Host **ret_hub) {
        const Job *job = &jobs[roll(n_jobs)];

        *ret_hub = job->hub;
        return job->agent_id;
}

bool jobs_are_done(void) {
        for (const Job *job = jobs; job < jobs + n_jobs; job++)
                if (!job->is_done && !job->is_void)
                        return false;
        return true;
}

void jobs_forget(Host *hub) {
        for (Job *job = jobs; job < jobs + n_jobs; job++)
                job->is_void |= job->hub == hub && job->has_begun;
}
