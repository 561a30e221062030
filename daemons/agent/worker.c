/* The loop round one harness. It is plain poll() because loading libsystemd would take longer than
 * everything else that the worker does for a short job. */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

#include "agent/disk.h"
#include "agent/input.h"
#include "agent/worker.h"
#include "agent/workspace.h"
#include "base/parse.h"
#include "base/proto.h"

#define COMMAND_SIZE_MAX (64 * KIB)
/* Far more than a pipe holds. It ends the draining if a writer is out of our reach. */
#define DRAIN_READS_MAX 256
/* The hub makes turns of any more. */
#define STEERS_MAX 256
#define STOPPED_TIMEOUT USEC_PER_MINUTE

typedef struct Worker {
        Turn turn;
        int signal_fd, timer_fd;
        Buffer commands;
        usec_t timeout_at, timer_at;

        /* They wait here until the harness runs. */
        Worker__Steer *steers[STEERS_MAX];
        size_t n_steers, n_steers_passed;
} Worker;

/* Returns a view that the next call overwrites, empty if there is nothing. Closes *@fd at its end. */
static Bytes read_some(int *fd) {
        static uint8_t chunk[OUTPUT_SIZE_MAX];
        ssize_t n = *fd < 0 ? 0 : read(*fd, chunk, sizeof(chunk));

        if (n == 0 || (n < 0 && errno != EAGAIN))
                *fd = safe_close(*fd);
        return BYTES(chunk, (size_t) MAX(n, 0));
}

static bool worker_read_output(Worker *w) {
        Bytes data = read_some(&w->turn.process.output_fd);

        if (data.size > 0)
                w->turn.harness->on_output(&w->turn, data, clock_now(CLOCK_BOOTTIME));
        return data.size > 0;
}

static bool worker_read_errors(Worker *w) {
        Bytes data = read_some(&w->turn.process.error_fd);

        turn_on_error_output(&w->turn, data);
        return data.size > 0;
}

static void worker_keep_steer(Worker *w, const Worker__Steer *steer) {
        /* The owner approved the prompt alone. The message starts the next turn, which has no grant. */
        if (w->turn.job->has_grant)
                return;

        for (size_t i = 0; i < w->n_steers; i++)
                if (streq(w->steers[i]->id, steer->id))
                        return;
        if (w->n_steers < STEERS_MAX)
                w->steers[w->n_steers++] = proto_duplicate(steer);
}

static void worker_pass_steers(Worker *w) {
        while (w->turn.harness->steer && !w->turn.decided && w->n_steers_passed < w->n_steers) {
                const Worker__Steer *steer = w->steers[w->n_steers_passed++];

                w->turn.harness->steer(&w->turn, steer->id, proto_bytes(steer->text));
        }
}

static void worker_read_commands(Worker *w) {
        Error error;
        int r;

        buffer_append(&w->commands, read_some(&w->turn.command_fd));
        do {
                _cleanup_proto_ Worker__Command *command = NULL;

                r = frame_take(&w->commands, COMMAND_SIZE_MAX, &worker__command__descriptor, &command);
                if (r > 0 && command->kind_case == WORKER__COMMAND__KIND_STOP)
                        turn_cancel(&w->turn, error_from_name(command->stop->reason) ?: ERROR_STOPPED,
                                    command->stop->error);
                if (r > 0 && command->kind_case == WORKER__COMMAND__KIND_STEER)
                        worker_keep_steer(w, command->steer);
                if (r > 0 && command->kind_case == WORKER__COMMAND__KIND_VERDICT && w->turn.harness &&
                    w->turn.harness->take_verdict)
                        w->turn.harness->take_verdict(&w->turn, command->verdict);
        } while (r > 0);

        /* With the framing lost, a later stop would go unheard. */
        if (r < 0) {
                buffer_done(&w->commands);
                (void) error_set_errno(&error, r, "Failed to read a command from the node: %m");
                turn_fail(&w->turn, &error);
        }
}

/* An agent's `pkill -f agent` must not pass for its operator. A sender outside our PID namespace has no pid
 * here, and only sigqueue() lets one inside claim the same. */
static bool is_from_agent(const struct signalfd_siginfo *info) {
        return getpid() == 1 && (info->ssi_pid != 0 || info->ssi_code < 0);
}

static void worker_read_signals(Worker *w) {
        struct signalfd_siginfo info;

        while (read(w->signal_fd, &info, sizeof(info)) > 0)
                if (info.ssi_signo == SIGCHLD)
                        process_reap(&w->turn.process);
                else if (!is_from_agent(&info))
                        turn_cancel(&w->turn, ERROR_STOPPED,
                                    "The agent was stopped on its machine, by an operator or a shutdown.");
}

static void worker_time_out(Worker *w) {
        _cleanup_free_ char *timeout = format_duration(w->turn.job->task->timeout_usec);
        _cleanup_free_ char *message = xasprintf("The turn reached its timeout of %s.", timeout);

        turn_cancel(&w->turn, ERROR_MAX_RUNTIME_EXCEEDED, message);
}

/* Silence is no fault, since a build may print nothing for an hour. Returns when to look again. */
static usec_t worker_check_stopped(Worker *w, usec_t now) {
        usec_t since = w->turn.process.stopped_at;

        if (since == 0 || w->turn.decided)
                return USEC_INFINITY;
        if (now < since + STOPPED_TIMEOUT)
                return since + STOPPED_TIMEOUT;

        turn_cancel(&w->turn, ERROR_NODE_LOST,
                    "A signal such as SIGSTOP froze the agent's process, and nothing continued it for a "
                    "minute.");
        return USEC_INFINITY;
}

/* Does what is due, and returns when something next is. */
static usec_t worker_advance(Worker *w, usec_t now) {
        Turn *turn = &w->turn;

        worker_pass_steers(w);

        usec_t next = turn->harness->on_time ? turn->harness->on_time(turn, now) : USEC_INFINITY;
        Error error;

        if (now >= turn->spool.flush_at)
                spool_flush(&turn->spool);
        if (!turn->decided && spool_check(&turn->spool, &error) < 0)
                turn_fail(turn, &error);
        if (!turn->decided && now >= w->timeout_at)
                worker_time_out(w);

        next = MIN(next, worker_check_stopped(w, now));
        next = MIN(next, turn->spool.flush_at);
        return MIN(next, turn->decided ? turn->kill_at : w->timeout_at);
}

static bool worker_is_done(const Worker *w, usec_t now) {
        const Turn *turn = &w->turn;

        /* A shell dies of SIGTERM at once, while what it ran may still be cleaning up. */
        if (turn->decided)
                return now >= turn->kill_at || !process_group_lives(&turn->process);
        return turn->process.exited;
}

/* A timerfd, since the timeout of poll() does not count suspend. */
static int worker_arm_timer(Worker *w, usec_t when) {
        struct itimerspec timer = {};

        if (EXCHANGE(w->timer_at, when) == when)
                return 0;
        if (when != USEC_INFINITY)
                timer.it_value = (struct timespec) { when / USEC_PER_SEC, when % USEC_PER_SEC * 1000 };
        return errno_result(timerfd_settime(w->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL));
}

static int worker_wait(Worker *w) {
        enum {
                OUTPUT,
                ERRORS,
                INPUT,
                COMMANDS,
                SIGNALS,
                TIMER
        };
        Process *process = &w->turn.process;
        struct pollfd fds[] = {
                [OUTPUT] = { w->turn.is_output_paused ? -1 : process->output_fd, POLLIN },
                [ERRORS] = { w->turn.is_output_paused ? -1 : process->error_fd, POLLIN },
                [INPUT] = { process->input.size > 0 ? process->input_fd : -1, POLLOUT },
                [COMMANDS] = { w->turn.command_fd, POLLIN },
                [SIGNALS] = { w->signal_fd, POLLIN },
                [TIMER] = { w->timer_fd, POLLIN },
        };

        if (TEMP_FAILURE_RETRY(poll(fds, ELEMENTSOF(fds), -1)) < 0)
                return -errno;

        if (fds[INPUT].revents)
                process_write(process);
        if (fds[OUTPUT].revents)
                worker_read_output(w);
        if (fds[ERRORS].revents)
                worker_read_errors(w);
        if (fds[COMMANDS].revents)
                worker_read_commands(w);
        if (fds[SIGNALS].revents)
                worker_read_signals(w);
        return 0;
}

static int worker_loop(Worker *w, Error *error) {
        for (;;) {
                usec_t now = clock_now(CLOCK_BOOTTIME);

                if (worker_is_done(w, now))
                        return 0;

                int r = worker_arm_timer(w, worker_advance(w, now));
                if (r >= 0)
                        r = worker_wait(w);
                if (r < 0)
                        return error_set_errno(error, r, "Failed to wait for the harness: %m");
        }
}

static void worker_supervise(Worker *w) {
        Error error;

        if (worker_loop(w, &error) < 0)
                turn_fail(&w->turn, &error);

        /* The exit ends the turn, not the end of the output: a grandchild may hold the pipes for ever. */
        if (process_kill_all(&w->turn.process) < 0)
                journal_note(&w->turn, "Some of the agent's processes did not die in time.");
        for (int i = 0; i < DRAIN_READS_MAX && worker_read_output(w); i++)
                continue;
        for (int i = 0; i < DRAIN_READS_MAX && worker_read_errors(w); i++)
                continue;

        /* Stopping the scope signals the harness too, and its death must not pass for a failure. */
        if (w->turn.process.status != 0)
                worker_read_signals(w);
        w->turn.harness->finish(&w->turn);
}

static int worker_open(Worker *w, Error *error) {
        sigset_t handled, blocked;

        sigemptyset(&handled);
        sigaddset(&handled, SIGCHLD);
        sigaddset(&handled, SIGINT);
        sigaddset(&handled, SIGTERM);
        blocked = handled;
        sigaddset(&blocked, SIGPIPE);
        sigaddset(&blocked, SIGXFSZ);

        if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || sigprocmask(SIG_SETMASK, &blocked, NULL) < 0 ||
            prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || fcntl(w->turn.command_fd, F_SETFL, O_NONBLOCK) < 0 ||
            (w->signal_fd = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
            (w->timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)) < 0)
                return error_set_full(error, ERROR_LAUNCH_FAILED, errno, "Failed to set up the worker: %m");
        return 0;
}

static const Harness *harness_for(const Worker__Job *job) {
        switch (job->harness) {
        case WORKER__HARNESS__HARNESS_CLAUDE_CODE:
                return &claude_harness;
        case WORKER__HARNESS__HARNESS_SHELL:
                return &shell_harness;
        case WORKER__HARNESS__HARNESS_COMMAND:
                return &command_harness;
        case WORKER__HARNESS__HARNESS_MONITOR:
                return &monitor_harness;
        default:
                return NULL;
        }
}

/* Runs the harness, or a step before it, to its end. Does nothing once the turn is decided. */
static void worker_run_step(Worker *w, const Harness *step) {
        Turn *turn = &w->turn;
        Error error;

        worker_read_commands(w);
        worker_read_signals(w);
        if (turn->decided)
                return;

        turn->harness = step;
        if (step->start(turn, &error) < 0)
                turn_decide(turn, &error);
        else {
                if (step->name) {
                        journal_note(turn, "Started the %s harness.", step->name);
                        /* It may be megabytes, and the turn may last for hours. */
                        free(EXCHANGE(turn->job->task->prompt, (ProtobufCBinaryData) {}).data);
                }
                worker_supervise(w);
        }

        process_done(&turn->process);
        buffer_done(&turn->error_tail);
}

static int worker_work(Worker *w, Error *error) {
        const Worker__Job *job = w->turn.job;
        const Harness *harness = harness_for(job);

        if (!harness || !job->task)
                return error_set(error, ERROR_LAUNCH_FAILED, "The job has no task, or an unknown harness.");
        if (input_save(job->task, error) < 0)
                return -EIO;

        usec_t now = clock_now(CLOCK_BOOTTIME), timeout = job->task->timeout_usec;
        w->timeout_at = timeout > 0 && timeout < USEC_INFINITY - now ? now + timeout : USEC_INFINITY;

        if (job->checkout)
                worker_run_step(w, &checkout_step);
        if (job->checkout && workspace_needs_setup(job))
                worker_run_step(w, &setup_step);
        worker_run_step(w, harness);
        return 0;
}

static void take_over_outcome(Turn *turn, const Worker__Outcome *outcome) {
        Error error;

        spool_recover(&turn->spool);
        (void) error_set(&error, error_from_name(outcome->reason) ?: ERROR_NODE_LOST, "%s", outcome->error);
        turn_decide(turn, &error);

        if (outcome->state == WORKER__STATE__STATE_CANCELLED)
                turn->state = outcome->state;
        if (outcome->usage)
                turn->usage = (Usage) { outcome->usage->tokens, outcome->usage->cost_usd,
                                        outcome->usage->cost_unreported };
}

int worker_run(Worker__Job *job, int spool_fd, int command_fd) {
        Worker w = {
                .turn.job = job,
                .turn.spool = SPOOL_INIT(spool_fd),
                .turn.process = PROCESS_INIT,
                .turn.command_fd = command_fd,
                .timer_at = USEC_INFINITY,
        };
        Error error;

        if (job->harness == WORKER__HARNESS__HARNESS_MONITOR)
                spool_note_dropped(&w.turn.spool, 0);
        if (job->recovery)
                take_over_outcome(&w.turn, job->recovery);

        if (worker_open(&w, &error) < 0 || (!job->recovery && worker_work(&w, &error) < 0))
                turn_decide(&w.turn, &error);
        else if (job->checkout)
                workspace_collect(&w.turn);

        /* The count gives up after 10 s, and the sync that follows gets a whole minute. */
        turn_discard_commands(&w.turn);
        w.turn.remains.disk_bytes = disk_usage(!job->checkout || !job->checkout->shared);
        turn_discard_commands(&w.turn);

        /* The FIFO stays open until we exit, because the node takes its closing for our death. */
        buffer_done(&w.commands);
        for (size_t i = 0; i < w.n_steers; i++)
                proto_free(w.steers[i]);
        return turn_finish(&w.turn);
}
