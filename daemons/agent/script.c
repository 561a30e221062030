/* The two harnesses whose answer is their standard output: shell, and the operator's commands. */

#include <limits.h>

#include "agent/turn.h"
#include "base/fs.h"
#include "base/proto.h"
#include "base/text.h"

#define SHELL "/bin/sh"

/* Undoes what an editor on Windows adds. The first line decides, so that a carriage return which is data in
 * an otherwise clean script stays. */
static void script_clean(Bytes script, Buffer *out) {
        script = text_skip_bom(script);

        const uint8_t *end = memchr(script.data, '\n', script.size);
        bool crlf = end && end > script.data && end[-1] == '\r';

        while (crlf && (end = memmem(script.data, script.size, "\r\n", 2))) {
                buffer_append(out, bytes_head(script, end - script.data));
                script = bytes_skip(script, end - script.data + 1);
        }
        buffer_append(out, script);
}

/* Reads #! as the kernel does, since the kernel would refuse where TMPDIR is mounted noexec. */
static char **script_interpreter(const char *script) {
        const char *rest = startswith(script, "#!") ?: "";
        _cleanup_free_ char *raw = xstrndup(rest, MIN(strcspn(rest, "\n"), (size_t) PATH_MAX));
        _cleanup_free_ char *line = text_trimmed(raw);
        size_t n = strcspn(line, " \t");
        char **argv = NULL;

        strv_take(&argv, n > 0 ? xstrndup(line, n) : xstrdup(SHELL));
        if (line[n] != '\0')
                strv_take(&argv, text_trimmed(line + n));
        return argv;
}

/* A file rather than a memfd, since interpreters such as Node.js resolve the path that they are given. */
static int script_save(Bytes script, char **ret_path, Error *error) {
        const char *directory = getenv("TMPDIR") ?: "/tmp";
        _cleanup_free_ char *path = xasprintf("%s/nfltr-script-XXXXXX", directory);
        _cleanup_close_ int fd = errno_result(mkostemp(path, O_CLOEXEC));

        int r = fd < 0 ? fd : write_all(fd, script);
        if (r < 0) {
                if (fd >= 0)
                        (void) unlink(path);
                return error_set_full(error, ERROR_LAUNCH_FAILED, r, "Failed to save the script in %s: %m",
                                      directory);
        }

        *ret_path = TAKE_PTR(path);
        return 0;
}

int script_start(Turn *turn, char **ret_path, Error *error) {
        _cleanup_buffer_ Buffer script = {};
        _cleanup_free_ char *path = NULL;

        script_clean(proto_bytes(turn->job->task->prompt), &script);
        int r = script_save(buffer_bytes(&script), &path, error);
        if (r < 0)
                return r;

        _cleanup_strv_ char **environment = turn_environment(turn);
        _cleanup_strv_ char **argv = script_interpreter(buffer_string(&script));
        strv_add(&argv, path);

        r = process_start(&turn->process, &(Invocation) { .argv = argv, .environment = environment }, error);
        if (r < 0) {
                (void) unlink(path);
                return r;
        }

        *ret_path = TAKE_PTR(path);
        return 0;
}

static int shell_start(Turn *turn, Error *error) {
        char *path = NULL;
        int r = script_start(turn, &path, error);

        turn->harness_data = path;
        return r;
}

static int command_start(Turn *turn, Error *error) {
        const Worker__Task *task = turn->job->task;
        _cleanup_strv_ char **environment = turn_environment(turn);

        if (!isempty(task->model))
                environment_set(&environment, "NFLTR_MODEL", task->model);
        if (!isempty(task->effort))
                environment_set(&environment, "NFLTR_EFFORT", task->effort);

        Invocation invocation = {
                .argv = (char *[]) { SHELL, "-c", turn->job->command, NULL },
                .environment = environment,
                .has_input = true,
        };

        buffer_append(&turn->process.input, proto_bytes(task->prompt));
        turn->process.input_ends = true;

        int r = process_start(&turn->process, &invocation, error);
        turn->usage.cost_unreported = r >= 0;
        return r;
}

static void script_on_output(Turn *turn, Bytes data, usec_t now) {
        spool_output(&turn->spool, data, OUTPUT_LOG | OUTPUT_ANSWER);
}

static void decide_by_status(Turn *turn, const char *subject) {
        if (turn->process.status == 0)
                turn_decide(turn, &(Error) {});
        else
                turn_fail_with_exit(turn, ERROR_HARNESS_FAILED, subject, "");
}

void script_finish(Turn *turn, char *path, const char *subject) {
        (void) unlink(path);
        free(path);
        decide_by_status(turn, subject);
}

static void shell_finish(Turn *turn) {
        script_finish(turn, TAKE_PTR(turn->harness_data), "The script");
}

static void command_finish(Turn *turn) {
        decide_by_status(turn, "The harness");
}

const Harness shell_harness = {
        .name = "shell",
        .start = shell_start,
        .on_output = script_on_output,
        .stop = turn_terminate,
        .finish = shell_finish,
};

const Harness command_harness = {
        .name = "command",
        .start = command_start,
        .on_output = script_on_output,
        .stop = turn_terminate,
        .finish = command_finish,
};
