/* nfltr-agent runs one turn of one agent, once its launcher has sent it three descriptors. */

#include <malloc.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "agent/look.h"
#include "agent/turn.h"
#include "agent/worker.h"
#include "base/datagram.h"
#include "base/fs.h"
#include "base/proto.h"

#define LAUNCHER_FD 3

/* A look comes with no FIFO. */
enum {
        JOB,
        SPOOL,
        COMMANDS,
};

#define JOB_SIZE_MAX (PROMPT_SIZE_MAX + 4 * MIB)

/* During an upgrade we can be started by an older launcher, which leaves them in place of its socket. */
static int inherit_turn(DatagramFds *ret) {
        for (int i = JOB; i <= COMMANDS; i++)
                ret->fds[i] = fcntl(LAUNCHER_FD + i, F_SETFD, FD_CLOEXEC) < 0 ? -1 : LAUNCHER_FD + i;
        return ret->fds[SPOOL] < 0 ? -EBADF : 1;
}

/* Returns 0 if the launcher has no turn for us. */
static int await_turn(DatagramFds *ret) {
        int r;

        /* A launcher that hangs up without reading our report resets the socket. That is told once, and
         * ahead of what it has sent. */
        do
                r = datagram_receive(LAUNCHER_FD, &(char) { 0 }, 1, ret);
        while (r == -ECONNRESET);

        if (r == -ENOTSOCK)
                return inherit_turn(ret);

        close(LAUNCHER_FD);
        return r;
}

static int read_job(int job_fd, Worker__Job **ret) {
        _cleanup_close_ int fd = job_fd;
        _cleanup_buffer_ Buffer frame = {};

        if (lseek(fd, 0, SEEK_SET) < 0)
                return -errno;

        int r = read_all(fd, JOB_SIZE_MAX, &frame);
        if (r < 0)
                return r;

        r = frame_take(&frame, JOB_SIZE_MAX, &worker__job__descriptor, ret);
        return r == 0 ? -EBADMSG : r;
}

static int report_bad_job(int r, const int *fds) {
        Turn turn = { .command_fd = fds[COMMANDS], .spool = SPOOL_INIT(fds[SPOOL]) };
        Error error;

        (void) error_set_full(&error, ERROR_LAUNCH_FAILED, r, "The worker could not read its job: %m");
        turn_decide(&turn, &error);
        return turn_finish(&turn);
}

static int run_look(const Worker__Look *look, int fd) {
        _cleanup_buffer_ Buffer sight = {};

        look_take(".", look, &sight);
        return write_all(fd, buffer_bytes(&sight));
}

static int run(const int *fds) {
        _cleanup_proto_ Worker__Job *job = NULL;

        int r = read_job(fds[JOB], &job);
        if (!job)
                return report_bad_job(r, fds);
        return job->look ? run_look(job->look, fds[SPOOL]) : worker_run(job, fds[SPOOL], fds[COMMANDS]);
}

int main(void) {
        DatagramFds turn;

        /* Started from a descriptor, it would show as that descriptor's number. */
        (void) prctl(PR_SET_NAME, "nfltr-agent");

        /* Left alone, glibc raises this after one large block and then keeps such blocks when freed. */
        (void) mallopt(M_MMAP_THRESHOLD, 256 * KIB);

        /* The harness runs under our own user. It must reach neither our memory nor our descriptors. */
        int r = errno_result(prctl(PR_SET_DUMPABLE, 0));
        if (r >= 0)
                r = await_turn(&turn);
        if (r < 0)
                fprintf(stderr, "Failed to receive a turn: %s. Only nfltr-launcher runs this.\n",
                        strerror(-r));
        if (r > 0)
                r = run(turn.fds);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
