#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <systemd/sd-id128.h>

#include "base/fs.h"
#include "base/parse.h"
#include "launcher/process.h"

/* In /proc/PID/stat, counted from the field after the name. */
#define STAT_PARENT 1
#define STAT_START_TIME 19

int process_status_parse(const char *text, ProcessStatus *ret) {
        /* The process chooses its name, which comes before this and may hold anything. */
        const char *name_end = strrchr(text, ')');
        _cleanup_strv_ char **fields = strv_split(name_end ? name_end + 1 : "", " \n");
        uint64_t parent;

        if (strv_length(fields) <= STAT_START_TIME ||
            parse_unsigned(fields[STAT_PARENT], 0, INT32_MAX, &parent) < 0 ||
            parse_unsigned(fields[STAT_START_TIME], 0, UINT64_MAX, &ret->start_time) < 0)
                return -EBADMSG;

        ret->parent = (pid_t) parent;
        return 0;
}

int process_status_read(pid_t pid, ProcessStatus *ret) {
        _cleanup_free_ char *path = xasprintf("/proc/%d/stat", pid);
        _cleanup_buffer_ Buffer text = {};

        int r = read_file(path, 4 * KIB, &text);
        return r < 0 ? r : process_status_parse(buffer_string(&text), ret);
}

/* With the boot and its start time, a pid names one process for good. */
static int format_record(unsigned number, pid_t pid, int signal, char **ret) {
        ProcessStatus status;
        sd_id128_t boot;

        int r = sd_id128_get_boot(&boot);
        if (r >= 0)
                r = process_status_read(pid, &status);
        if (r < 0)
                return r;

        *ret = xasprintf("%u %d %d %" PRIu64 " %s", number, pid, signal, status.start_time,
                         SD_ID128_TO_STRING(boot));
        return 0;
}

static char *record_path(const char *directory) {
        return xasprintf("%s/turn", directory);
}

int turn_record(const char *directory, unsigned number, pid_t pid, int signal) {
        _cleanup_free_ char *path = record_path(directory), *record = NULL;

        int r = format_record(number, pid, signal, &record);
        if (r < 0)
                return r;

        /* No sync: the process would not survive a power cut either. */
        return write_in_place(path, bytes_from_string(record), O_CREAT | O_TRUNC, 0600);
}

int turn_record_parse(const char *text, unsigned *ret_number, pid_t *ret_pid, int *ret_signal) {
        _cleanup_strv_ char **words = strv_split(text, " \n");
        uint64_t number, pid, signal;

        if (strv_length(words) < 3 || parse_unsigned(words[0], 0, UINT32_MAX, &number) < 0 ||
            parse_unsigned(words[1], 0, INT32_MAX, &pid) < 0 ||
            parse_unsigned(words[2], 0, INT32_MAX, &signal) < 0)
                return -EBADMSG;

        *ret_number = number;
        *ret_pid = (pid_t) pid;
        *ret_signal = (int) signal;
        return 0;
}

int turn_find(const char *directory, Turn *ret) {
        _cleanup_free_ char *path = record_path(directory), *current = NULL;
        _cleanup_buffer_ Buffer record = {};
        unsigned number;
        pid_t pid;
        int signal;

        int r = read_file(path, KIB, &record);
        if (r < 0)
                return r == -ENOENT ? 0 : r;

        if (turn_record_parse(buffer_string(&record), &number, &pid, &signal) < 0)
                return 0;

        /* Pin the process first and compare afterwards, so that it cannot change in between. */
        _cleanup_close_ int pidfd = errno_result(pidfd_open(pid, 0));
        r = pidfd < 0 ? pidfd : format_record(number, pid, signal, &current);
        if (r < 0)
                return r == -ESRCH || r == -ENOENT || r == -EINVAL ? 0 : r;
        if (!streq(current, buffer_string(&record)) || poll(&(struct pollfd) { pidfd, POLLIN }, 1, 0) > 0)
                return 0;

        *ret = (Turn) { .number = number, .pidfd = TAKE_FD(pidfd), .signal = signal };
        return 1;
}

int turn_kill(const Turn *turn) {
        return pidfd_send_signal(turn->pidfd, turn->signal, NULL, 0) < 0 && errno != ESRCH ? -errno : 0;
}

void turn_done(Turn *turn) {
        turn->pidfd = safe_close(turn->pidfd);
}

static void close_between(int first, int last) {
        if (first > last || close_range(first, last, 0) >= 0)
                return;

        /* Some containers' filters are older than close_range(). */
        for (long fd = MIN(last, sysconf(_SC_OPEN_MAX)); fd >= first; fd--)
                close(fd);
}

void close_other_fds(const int *keep, size_t n_keep) {
        for (int first = STDERR_FILENO + 1;;) {
                int next = INT_MAX;

                for (size_t i = 0; i < n_keep; i++)
                        if (keep[i] >= first)
                                next = MIN(next, keep[i]);

                close_between(first, next - 1);
                if (next == INT_MAX)
                        return;
                first = next + 1;
        }
}

void reset_signals(void) {
        sigset_t none;

        for (int number = 1; number < NSIG; number++)
                (void) signal(number, SIG_DFL);
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
}
