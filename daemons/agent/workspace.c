/* A git workspace's part in a turn. Whatever runs git does so in a child, which can be killed. */

#include <signal.h>
#include <sys/mman.h>

#include "agent/clone.h"
#include "agent/edits.h"
#include "agent/plumbing.h"
#include "agent/state.h"
#include "agent/workspace.h"

#define COLLECT_TIMEOUT (60 * USEC_PER_SEC)

/* In memory that the child shares with us. */
typedef struct Errand {
        const Worker__Job *job;
        bool completed;
        Edits edits;
        Error error;
} Errand;

static Errand *errand_new(const Turn *turn) {
        Errand *errand =
                mmap(NULL, sizeof(Errand), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        errand = must(errand == MAP_FAILED ? NULL : errand);
        *errand = (Errand) { turn->job, .edits = { .patch_fd = -1, .bundle_fd = -1 } };
        return errand;
}

static void edits_reset(Edits *edits) {
        safe_close(edits->patch_fd);
        safe_close(edits->bundle_fd);
        *edits = (Edits) { .patch_fd = -1, .bundle_fd = -1 };
}

static void errand_free(Errand *errand) {
        edits_reset(&errand->edits);
        (void) munmap(errand, sizeof(Errand));
}
DEFINE_CLEANUP(Errand *, errand_free)

static int prepare(void *userdata) {
        Errand *errand = userdata;
        const Worker__Job *job = errand->job;

        git_isolate(job->agent_id);
        return job->checkout->shared ? edits_mark_start(job, &errand->error) :
                                       clone_prepare(job, &errand->error);
}

static int checkout_start(Turn *turn, Error *error) {
        _cleanup_(errand_freep) Errand *errand = errand_new(turn);

        int r = process_start(&turn->process, &(Invocation) { .function = prepare, .userdata = errand },
                              error);
        if (r >= 0)
                turn->harness_data = TAKE_PTR(errand);
        return r;
}

static void checkout_finish(Turn *turn) {
        _cleanup_(errand_freep) Errand *errand = TAKE_PTR(turn->harness_data);

        if (turn->process.status == 0)
                return;
        if (!WIFEXITED(turn->process.status)) {
                turn_fail_with_exit(turn, ERROR_WORKSPACE_FAILED, "The checkout", "");
                return;
        }

        errand->error.code = ERROR_WORKSPACE_FAILED;
        turn_decide(turn, &errand->error);
}

bool workspace_needs_setup(const Worker__Job *job) {
        return !job->checkout->shared && !isempty(job->checkout->setup_command) && !state_has(STATE_SET_UP);
}

static int setup_start(Turn *turn, Error *error) {
        _cleanup_strv_ char **environment = turn_environment(turn);
        Invocation invocation = {
                .argv = (char *[]) { "/bin/sh", "-c", turn->job->checkout->setup_command, NULL },
                .environment = environment,
        };

        /* It runs the repository's scripts, which have no use for the model's credential. */
        if (turn->job->harness == WORKER__HARNESS__HARNESS_CLAUDE_CODE)
                claude_hide_credentials(environment);

        spool_progress(&turn->spool, "Running the set-up command", turn->usage);
        return process_start(&turn->process, &invocation, error);
}

static void setup_finish(Turn *turn) {
        if (turn->process.status != 0)
                turn_fail_with_exit(turn, ERROR_SETUP_FAILED, "The set-up command", "");
        else if (!turn->decided)
                (void) state_write(STATE_SET_UP, bytes_from_string(""));
}

/* A build tool may say why it failed on either stream. */
static void step_on_output(Turn *turn, Bytes data, usec_t now) {
        turn_on_error_output(turn, data);
}

const Harness checkout_step = {
        .start = checkout_start,
        .on_output = step_on_output,
        .stop = turn_terminate,
        .finish = checkout_finish,
};

const Harness setup_step = {
        .start = setup_start,
        .on_output = step_on_output,
        .stop = turn_terminate,
        .finish = setup_finish,
};

static int collect(void *userdata) {
        Errand *errand = userdata;

        git_isolate(errand->job->agent_id);
        return edits_collect(errand->job, errand->completed, &errand->edits, &errand->error);
}

/* Returns whether it exited in time. */
static bool await_collection(Turn *turn, Process *process) {
        for (usec_t waited = 0; waited < COLLECT_TIMEOUT; waited += USEC_PER_SEC) {
                turn_discard_commands(turn);
                if (process_wait(process, USEC_PER_SEC))
                        return true;
        }
        return false;
}

/* Returns -EINTR if it got SIGTERM. */
static int run_collection(Turn *turn, Errand *errand, Error *error) {
        Process process = PROCESS_INIT;

        edits_reset(&errand->edits);
        if ((errand->edits.patch_fd = memfd_create("patch", MFD_CLOEXEC)) < 0 ||
            (errand->edits.bundle_fd = memfd_create("bundle", MFD_CLOEXEC)) < 0)
                return error_set_errno(error, errno, "Failed to make room for the edits: %m");

        int r = process_start(&process, &(Invocation) { .function = collect, .userdata = errand }, error);
        bool in_time = r >= 0 && await_collection(turn, &process);
        (void) process_kill_all(&process);

        int status = process.status;
        process_done(&process);
        if (r < 0 || (in_time && status == 0))
                return r;
        if (!WIFEXITED(status))
                return negative(error_set_full(error, ERROR_ARTIFACTS_FAILED,
                                               WTERMSIG(status) == SIGTERM ? EINTR : EIO,
                                               "git %s while it collected the edits.",
                                               in_time ? "was killed" : "ran for over a minute"));
        return error_set(error, ERROR_ARTIFACTS_FAILED, "%s", errand->error.message);
}

static void record_file(Spool *spool, int fd, OutputFlags part) {
        static uint8_t chunk[OUTPUT_SIZE_MAX];
        ssize_t n;

        for (off_t offset = 0; (n = pread(fd, chunk, sizeof(chunk), offset)) > 0; offset += n)
                spool_output(spool, BYTES(chunk, (size_t) n), part);
        spool_flush(spool);
}

static void report_failure(Turn *turn, const Error *failure) {
        Error first = turn->error;

        if (turn->state == WORKER__STATE__STATE_COMPLETED) {
                turn->state = WORKER__STATE__STATE_FAILED;
                (void) error_set(&turn->error, ERROR_ARTIFACTS_FAILED, "%s", failure->message);
        } else
                (void) error_set(&turn->error, first.code, "%s Also: %s", first.message, failure->message);
}

void workspace_collect(Turn *turn) {
        bool completed = turn_has_completed(turn);
        Error error;

        if (completed && !turn->job->checkout->returns_edits)
                return;

        _cleanup_(errand_freep) Errand *errand = errand_new(turn);
        const Edits *edits = &errand->edits;

        errand->completed = completed;
        spool_flush(&turn->spool);

        /* A scope that is stopped, as at a shutdown, sends SIGTERM to all that runs in it, once. */
        int r = run_collection(turn, errand, &error);
        if (r == -EINTR)
                r = run_collection(turn, errand, &error);
        if (r < 0)
                report_failure(turn, &error);
        if (r < 0 && !edits->has_patch)
                return;

        if (edits->has_patch)
                record_file(&turn->spool, edits->patch_fd, OUTPUT_PATCH);
        if (!isempty(edits->commit))
                record_file(&turn->spool, edits->bundle_fd, OUTPUT_BUNDLE);

        turn->remains.has_edits = turn->spool.write_error == 0;
        STRING_COPY(turn->remains.base, edits->base);
        STRING_COPY(turn->remains.commit, edits->commit);
}
