/* nfltr-agent runs one turn of one agent. Its launcher hands it three descriptors. */

#include <malloc.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "agent/look.h"
#include "agent/turn.h"
#include "agent/worker.h"
#include "base/fs.h"
#include "base/proto.h"

enum {
        JOB_FD = 3,
        SPOOL_FD,
        COMMAND_FD,
};

#define JOB_SIZE_MAX (PROMPT_SIZE_MAX + 4 * MIB)

/* The harness runs under our own user. It must reach neither our memory nor our descriptors. */
static int protect_self(void) {
        if (prctl(PR_SET_DUMPABLE, 0) < 0)
                return -errno;

        /* A look comes with no FIFO. */
        for (int fd = JOB_FD; fd <= COMMAND_FD; fd++)
                if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 && fd != COMMAND_FD)
                        return -errno;
        return 0;
}

static int read_job(Worker__Job **ret) {
        _cleanup_close_ int fd = JOB_FD;
        _cleanup_buffer_ Buffer frame = {};

        if (lseek(fd, 0, SEEK_SET) < 0)
                return -errno;

        int r = read_all(fd, JOB_SIZE_MAX, &frame);
        if (r < 0)
                return r;

        r = frame_take(&frame, JOB_SIZE_MAX, &worker__job__descriptor, ret);
        return r == 0 ? -EBADMSG : r;
}

static int report_bad_job(int r) {
        Turn turn = { .command_fd = COMMAND_FD, .spool = SPOOL_INIT(SPOOL_FD) };
        Error error;

        (void) error_set_full(&error, ERROR_LAUNCH_FAILED, r, "The worker could not read its job: %m");
        turn_decide(&turn, &error);
        return turn_finish(&turn);
}

static int run_look(const Worker__Look *look) {
        _cleanup_buffer_ Buffer sight = {};

        look_take(".", look, &sight);
        return write_all(SPOOL_FD, buffer_bytes(&sight));
}

int main(void) {
        _cleanup_proto_ Worker__Job *job = NULL;

        int r = protect_self();
        if (r < 0) {
                fprintf(stderr,
                        "Failed to take over descriptors 3 to 5: %s. Only nfltr-launcher runs this.\n",
                        strerror(-r));
                return EXIT_FAILURE;
        }

        /* Started from a descriptor, it would show as that descriptor's number. */
        (void) prctl(PR_SET_NAME, "nfltr-agent");

        /* Left alone, glibc raises this after one large block and then keeps such blocks when freed. */
        (void) mallopt(M_MMAP_THRESHOLD, 256 * KIB);

        r = read_job(&job);
        if (!job)
                r = report_bad_job(r);
        else if (job->look)
                r = run_look(job->look);
        else
                r = worker_run(job, SPOOL_FD, COMMAND_FD);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
