/* A worker that writes pieces of an answer for a while, and heeds its FIFO. */

#include <inttypes.h>

#include "process.h"

#define LINES_MAX 40

#define EVENT(KIND, member, value)                                                 \
        ((Worker__Event) { PROTOBUF_C_MESSAGE_INIT(&worker__event__descriptor), 0, \
                           WORKER__EVENT__KIND_##KIND, .member = (value) })

/* One that cannot write dies. */
static bool emit(Process *p, Worker__Event event) {
        if (p->host->full_until > world.now)
                process_release(p);
        if (!p->is_alive)
                return false;

        event.number = ++p->n_events;
        frame_pack(&p->spool, &event);
        process_wrote(p);
        return true;
}

static void finish(Process *p, Worker__Outcome *outcome) {
        if (!emit(p, EVENT(OUTCOME, outcome, outcome)))
                return;

        trace("%s: the worker of %.6s ends: %s", p->host->name, p->turn_id, outcome->reason);
        p->n_synced = p->spool.size;
        if (p->script)
                p->script->has_completed = outcome->state == WORKER__STATE__STATE_COMPLETED;
        if (p->run)
                p->run->has_completed = outcome->state == WORKER__STATE__STATE_COMPLETED;
        process_release(p);
}

static void finish_as(Process *p, ErrorCode reason) {
        Worker__Outcome outcome = WORKER__OUTCOME__INIT;

        outcome.reason = (char *) error_name(reason);
        outcome.state = reason == ERROR_NONE      ? WORKER__STATE__STATE_COMPLETED :
                        reason == ERROR_NODE_LOST ? WORKER__STATE__STATE_FAILED :
                                                    WORKER__STATE__STATE_CANCELLED;
        finish(p, &outcome);
}

static void say_something(Process *p) {
        _cleanup_free_ char *text = xasprintf("%.6s:%" PRIu64 " ", p->turn_id, p->n_events);
        Worker__Output output = WORKER__OUTPUT__INIT;

        output.answer = true;
        output.data = proto_field(bytes_from_string(text));
        if (emit(p, EVENT(OUTPUT, output, &output)))
                buffer_append(&p->run->answer, bytes_from_string(text));
}

static void steer(Process *p, const Worker__Steer *message) {
        if (!p->run || strv_contains(p->steered, message->id) ||
            !emit(p, EVENT(STEERED, steered, message->id)))
                return;

        strv_add(&p->steered, message->id);
        audit_heard(proto_bytes(message->text));
        tally("turn: steered");
}

static void read_commands(Process *p) {
        for (Worker__Command *c;
             p->is_alive && frame_take(&p->fifo, SIZE_MAX, &worker__command__descriptor, &c) > 0;
             proto_free(c))
                if (c->kind_case == WORKER__COMMAND__KIND_STOP)
                        finish_as(p, error_from_name(c->stop->reason));
                else if (c->kind_case == WORKER__COMMAND__KIND_STEER)
                        steer(p, c->steer);
}

static void start_harness(Process *p) {
        Worker__Progress progress = WORKER__PROGRESS__INIT;

        progress.activity = (char *) "Working";
        if (!emit(p, EVENT(PROGRESS, progress, &progress)))
                return;

        p->run = audit_launch(p->host, p->turn_id);
        audit_heard(proto_bytes(p->job->task->prompt));
}

/* Now and then it finds no room, and the next event shows the gap. */
static void print_lines(Process *p) {
        _cleanup_buffer_ Buffer text = {};
        Worker__Lines lines = WORKER__LINES__INIT;
        Script *s = p->script;

        if (s->n_lines < 63 && one_in(8))
                s->dropped |= UINT64_C(1) << ++s->n_lines;
        for (uint64_t n = roll(3); n > 0; n--)
                buffer_printf(&text, "%" PRIu64 "\n", ++s->n_lines);

        lines.text = proto_field(buffer_bytes(&text));
        lines.last = s->n_lines;
        emit(p, EVENT(LINES, lines, &lines));
}

static void run_monitor(Process *p) {
        if (p->spool.size == 0)
                buffer_append(&p->spool, BYTES(&(uint64_t) { 0 }, MONITOR_HEADER_SIZE));

        read_commands(p);
        if (!p->is_linked)
                process_release(p);
        if (!p->is_alive)
                return;

        p->script = p->script ?: audit_monitor_launch((char) p->job->task->prompt.data[0]);
        for (uint64_t n = roll(5); n > 0 && p->script->n_lines < LINES_MAX; n--)
                print_lines(p);

        if (world.now >= p->ends_at && !p->script->is_endless)
                finish_as(p, ERROR_NONE);
        if (p->is_alive)
                timer_arm(NULL, &p->wake,
                          p->script->n_lines < LINES_MAX ? roll(RUN_TIME_MAX / 4) : RUN_TIME_MAX, NULL,
                          NULL);
}

static int on_wake(sd_event_source *source, usec_t now, void *userdata) {
        Process *p = userdata;
        usec_t thaw = MAX(p->frozen_until, p->host->asleep_until);

        if (thaw > world.now) {
                timer_arm(NULL, &p->wake, usec_until(thaw, world.now), NULL, NULL);
                return 0;
        }

        if (p->job->harness == WORKER__HARNESS__HARNESS_MONITOR) {
                run_monitor(p);
                return 0;
        }

        if (p->job->recovery) {
                tally("turn: edits recovered");
                emit(p, EVENT(RECOVERING, recovering, &(Worker__Recovering) WORKER__RECOVERING__INIT));
                finish(p, p->job->recovery);
                return 0;
        }

        read_commands(p);
        if (!p->run)
                start_harness(p);
        say_something(p);
        if (world.now >= p->times_out_at)
                finish_as(p, ERROR_MAX_RUNTIME_EXCEEDED);
        else if (world.now >= p->ends_at)
                finish_as(p, ERROR_NONE);

        usec_t left = usec_until(MIN(p->ends_at, p->times_out_at), world.now);
        if (p->is_alive)
                timer_arm(NULL, &p->wake, one_in(2) ? left : roll(left), NULL, NULL);
        return 0;
}

void agent_wake(Process *p) {
        if (p->is_alive)
                timer_arm(NULL, &p->wake, 0, on_wake, p);
}

void agent_start(Process *p) {
        usec_t timeout = p->job->task->timeout_usec;

        p->is_alive = true;
        p->ends_at = world.now + roll_span(RUN_TIME_MAX);
        if (one_in(3))
                p->ends_at = world.now + roll(RUN_TIME_MAX);
        p->times_out_at = timeout > 0 ? world.now + timeout : USEC_INFINITY;
        agent_wake(p);
}

void workers_hurt(Host *node, WorkerFault fault, usec_t until) {
        FOREACH_PROCESS(p, node) {
                if (!p->is_alive || one_in(3))
                        continue;

                if (fault == WORKER_KILL)
                        process_release(p);
                else
                        p->frozen_until = MAX(p->frozen_until, until);
                return;
        }
}
