#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <syslog.h>

#include "agent/input.h"
#include "agent/turn.h"
#include "base/names.h"
#include "base/text.h"

#define STOP_GRACE (2 * USEC_PER_SEC)
#define ERROR_TAIL_SIZE ((size_t) 1500)
#define NOTE_SIZE_MAX 300

void journal_note(const Turn *turn, const char *format, ...) {
        char message[NOTE_SIZE_MAX + 2];
        va_list ap;

        va_start(ap, format);
        vsnprintf(message, sizeof(message), format, ap);
        va_end(ap);

        _cleanup_free_ char *line = text_line(bytes_from_string(message), NOTE_SIZE_MAX);
        const char *id = turn->job ? turn->job->agent_id : "";
        _cleanup_free_ char *entry =
                xasprintf("PRIORITY=%d\nSYSLOG_IDENTIFIER=nfltr-agent\nNFLTR_AGENT_ID=%s\nMESSAGE=%s: %s\n",
                          LOG_INFO, id, id, line);

        /* Standard output is journald's socket, if the launcher has one. */
        if (!agent_id_is_valid(id) || send(STDOUT_FILENO, entry, strlen(entry), MSG_NOSIGNAL) < 0)
                fprintf(stderr, "%s\n", line);
}

bool turn_decide(Turn *turn, const Error *error) {
        if (turn->decided)
                return false;

        turn->decided = true;
        turn->state =
                error->code == ERROR_NONE ? WORKER__STATE__STATE_COMPLETED : WORKER__STATE__STATE_FAILED;
        turn->error = *error;
        turn->kill_at = clock_now(CLOCK_BOOTTIME) + STOP_GRACE;
        return true;
}

void turn_fail(Turn *turn, const Error *error) {
        if (turn_decide(turn, error) && turn->process.pid > 0)
                turn->harness->stop(turn);
}

void turn_cancel(Turn *turn, ErrorCode reason, const char *message) {
        Error error;

        if (turn->decided)
                return;

        (void) error_set(&error, reason, "%s", isempty(message) ? error_info(reason)->meaning : message);
        turn_fail(turn, &error);
        if (reason != ERROR_NODE_LOST)
                turn->state = WORKER__STATE__STATE_CANCELLED;
}

void turn_discard_commands(Turn *turn) {
        uint8_t commands[4 * KIB];

        while (poll(&(struct pollfd) { turn->command_fd, POLLIN }, 1, 0) > 0 &&
               read(turn->command_fd, commands, sizeof(commands)) > 0)
                continue;
}

static void keep_tail(Buffer *b, size_t size_max) {
        if (b->size <= size_max)
                return;

        /* Start at a character. */
        size_t cut = b->size - size_max;
        for (int i = 0; i < 3 && (buffer_bytes(b).data[cut] & 0xc0) == 0x80; i++)
                cut++;
        buffer_consume(b, cut);
}

void turn_on_error_output(Turn *turn, Bytes data) {
        if (turn->harness && turn->harness->on_errors)
                turn->harness->on_errors(turn, data, clock_now(CLOCK_BOOTTIME));
        else
                spool_output(&turn->spool, data, OUTPUT_LOG);

        /* More than is quoted, so that the quotation can tell that it was cut. */
        buffer_append(&turn->error_tail, data);
        keep_tail(&turn->error_tail, 2 * ERROR_TAIL_SIZE);
}

void turn_fail_with_exit(Turn *turn, ErrorCode code, const char *subject, const char *circumstance) {
        _cleanup_free_ char *exit = process_describe_exit(&turn->process);
        _cleanup_buffer_ Buffer quote = {};
        Error error;

        if (process_ran_out_of_memory(&turn->process)) {
                (void) error_set(&error, ERROR_OUT_OF_MEMORY,
                                 "%s ran out of memory, and the kernel killed it. Raise the node's "
                                 "MemoryMax=, or run fewer agents there.",
                                 subject);
                turn_decide(turn, &error);
                return;
        }

        /* Escaping makes it longer, so it comes first: the last words matter most. */
        text_append_printable(&quote, text_trim(buffer_bytes(&turn->error_tail)));
        const char *separator = quote.size > ERROR_TAIL_SIZE ? ": …" : quote.size > 0 ? ": " : ".";
        keep_tail(&quote, ERROR_TAIL_SIZE);

        (void) error_set(&error, code, "%s %s%s%s%s", subject, exit, circumstance, separator,
                         buffer_string(&quote));
        turn_decide(turn, &error);
}

void turn_terminate(Turn *turn) {
        process_signal_group(&turn->process, SIGTERM);
}

bool turn_has_completed(Turn *turn) {
        spool_flush(&turn->spool);
        if (turn->state == WORKER__STATE__STATE_COMPLETED && spool_check(&turn->spool, &turn->error) < 0)
                turn->state = WORKER__STATE__STATE_FAILED;
        return turn->state == WORKER__STATE__STATE_COMPLETED;
}

static int turn_record(Turn *turn) {
        (void) turn_has_completed(turn);
        /* That code promises that nothing ran. */
        if (turn->error.code == ERROR_STORAGE_FULL)
                turn->error.code = ERROR_OUT_OF_SPACE;
        return spool_finish(&turn->spool, turn->state, &turn->error, turn->usage, &turn->remains);
}

static void turn_note_outcome(const Turn *turn) {
        char cost[64] = "cost unreported";

        if (!turn->usage.cost_unreported)
                snprintf(cost, sizeof(cost), "%.4f USD", turn->usage.cost_usd);

        if (turn->state == WORKER__STATE__STATE_COMPLETED)
                journal_note(turn, "Completed; %" PRIu64 " tokens, %s.", turn->usage.tokens, cost);
        else
                journal_note(turn, "%s as %s; %" PRIu64 " tokens, %s.",
                             turn->state == WORKER__STATE__STATE_FAILED ? "Failed" : "Cancelled",
                             error_name(turn->error.code), turn->usage.tokens, cost);
}

int turn_finish(Turn *turn) {
        assert(turn->decided);

        buffer_done(&turn->error_tail);

        int r = turn_record(turn);
        if (r < 0)
                r = turn_record(turn); /* This time it reports that failure. */
        if (r < 0)
                journal_note(turn, "Failed to record the outcome: %s", strerror(-r));
        else
                turn_note_outcome(turn);
        return r;
}

void environment_unset(char **environment, const char *key) {
        char **kept = environment;

        STRV_FOREACH(entry, environment) {
                const char *rest = startswith(*entry, key);

                if (rest && *rest == '=')
                        free(*entry);
                else
                        *kept++ = *entry;
        }
        if (kept)
                *kept = NULL;
}

void environment_set(char ***environment, const char *key, const char *value) {
        environment_unset(*environment, key);
        strv_take(environment, xasprintf("%s=%s", key, value));
}

char **turn_environment(const Turn *turn) {
        char **environment = NULL;

        STRV_FOREACH(entry, environ)
                strv_add(&environment, *entry);

        for (size_t i = 0; i < turn->job->n_environment; i++) {
                const char *entry = turn->job->environment[i];
                _cleanup_free_ char *key = xstrndup(entry, strcspn(entry, "="));

                environment_unset(environment, key);
                strv_add(&environment, entry);
        }

        environment_set(&environment, "NFLTR_AGENT_ID", turn->job->agent_id);
        input_add_variables(turn->job->task, &environment);
        return environment;
}
