#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/daemon.h"
#include "base/fs.h"
#include "base/network.h"
#include "base/program.h"
#include "base/proto.h"
#include "node/helper.h"

#define FETCH_TIMEOUT (30 * USEC_PER_MINUTE)
#define PUSH_TIMEOUT (5 * USEC_PER_MINUTE)
#define CHECK_TIMEOUT (20 * USEC_PER_SEC)
#define REPLY_SIZE_MAX MIB

struct Helper {
        sd_event *event;
        HelperHandler handler;
        void *userdata;
        ErrorCode failure;

        pid_t pid;
        int output, start_errno;
        sd_event_source *exit, *timeout;
};

static int spawn(char *const *argv, int input, int output, pid_t *ret) {
        Program program = { argv, .fds = { input, output, FD_INHERIT, FD_INHERIT }, .searches_path = true,
                            .is_detached = true };

        return program_spawn(&program, ret);
}

void helper_remove(sd_event *event, const char *path) {
        pid_t pid;

        if (spawn((char *[]) { "rm", "-rf", "--", (char *) path, NULL }, STDIN_FILENO, STDOUT_FILENO,
                  &pid) >= 0)
                reap_later(event, pid);
}

static int fail(Helper *h, const char *what) {
        _cleanup_free_ char *message = xasprintf("nfltr-git on the node %s.", what);
        Git__Reply reply = GIT__REPLY__INIT;

        reply.reason = (char *) error_name(h->failure);
        reply.error = message;
        h->handler(&reply, h->userdata);
        return 0;
}

static int on_helper_exit(sd_event_source *source, const siginfo_t *info, void *userdata) {
        _cleanup_proto_ Git__Reply *reply = NULL;
        _cleanup_buffer_ Buffer encoded = {};
        Helper *h = userdata;

        /* It is not reaped yet, so its group's id is still its own. */
        (void) kill(-EXCHANGE(h->pid, 0), SIGKILL);

        if (info->si_code == CLD_EXITED && lseek(h->output, 0, SEEK_SET) == 0 &&
            read_all(h->output, REPLY_SIZE_MAX, &encoded) >= 0)
                reply = proto_unpack(&git__reply__descriptor, buffer_bytes(&encoded));
        if (!reply || (info->si_status != 0 && isempty(reply->reason)))
                return fail(h, "crashed or was killed");

        h->handler(reply, h->userdata);
        return 0;
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        Helper *h = userdata;
        _cleanup_free_ char *unstarted = xasprintf("could not be started: %s", strerror(h->start_errno));

        return fail(h, h->start_errno ? unstarted : "took too long. Check that it can reach the remote");
}

static int start(Helper *h, const Git__Request *request) {
        _cleanup_free_ char *program = program_path("nfltr-git");
        _cleanup_close_ int input = memfd_create("request", MFD_CLOEXEC);
        _cleanup_buffer_ Buffer encoded = {};
        int r;

        proto_pack(&encoded, request);
        h->output = memfd_create("reply", MFD_CLOEXEC);
        if (input < 0 || h->output < 0)
                return errno_result(-1);
        if ((r = write_all(input, buffer_bytes(&encoded))) < 0 ||
            (r = errno_result(lseek(input, 0, SEEK_SET))) < 0 ||
            (r = spawn((char *[]) { program, (char *) network_directory(), NULL }, input, h->output,
                       &h->pid)) < 0)
                return r;
        return sd_event_add_child(h->event, &h->exit, h->pid, WEXITED, on_helper_exit, h);
}

Helper *helper_start(sd_event *event, const Git__Request *request, HelperHandler handler, void *userdata) {
        bool is_push = request->operation == GIT__OPERATION__OPERATION_PUSH;
        bool is_check = request->operation == GIT__OPERATION__OPERATION_CHECK_REPOSITORY ||
                        request->operation == GIT__OPERATION__OPERATION_CHECK_CREDENTIAL;
        Helper *h = new0(Helper, 1);

        *h = (Helper) { event, handler, userdata, is_push ? ERROR_ARTIFACTS_FAILED : ERROR_WORKSPACE_FAILED,
                        .output = -1 };
        h->start_errno = -MIN(start(h, request), 0);
        timer_arm(event, &h->timeout,
                  h->start_errno ? 0 :
                  is_check       ? CHECK_TIMEOUT :
                  is_push        ? PUSH_TIMEOUT :
                                   FETCH_TIMEOUT,
                  on_timeout, h);
        return h;
}

Helper *helper_free(Helper *h) {
        if (!h)
                return NULL;

        /* From its own handler, the source has to stay enabled for the loop to reap the child. */
        if (h->pid <= 0)
                sd_event_source_unref(h->exit);
        else {
                sd_event_source_disable_unref(h->exit);
                (void) kill(-h->pid, SIGKILL);
                reap_later(h->event, h->pid);
        }
        sd_event_source_disable_unref(h->timeout);
        safe_close(h->output);
        return mfree(h);
}
