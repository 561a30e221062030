#include <endian.h>

#include "agent/spool.h"
#include "base/fs.h"
#include "base/proto.h"

#define FLUSH_DELAY (10 * USEC_PER_MSEC)
#define LOG_END "\n[nfltr: the log has reached its limit and ends here]\n"

/* The log and progress stop here, which leaves room for the answer, the edits, framing and the outcome. */
#define OPTIONAL_SIZE_MAX (SPOOL_SIZE_MAX - ANSWER_SIZE_MAX - 2 * EDITS_SIZE_MAX - 2 * MIB)

#define OUTCOME_RESERVE (4 * KIB)
/* The block that holds a monitor's header is no larger, and is never cut out. */
#define FIRST_BLOCK_SIZE_MAX MIB

static Worker__Usage usage_message(Usage usage) {
        Worker__Usage message = WORKER__USAGE__INIT;

        message.tokens = usage.tokens;
        message.cost_usd = usage.cost_usd;
        message.cost_unreported = usage.cost_unreported;
        return message;
}

/* Room for an outcome is taken ahead of the events, so that a full disk can be reported. */
static int reserve(Spool *spool, size_t size) {
        uint64_t end = spool->size + size + OUTCOME_RESERVE;

        if (end <= spool->reserved)
                return 0;

        spool->reserved = end + OUTCOME_RESERVE;
        if (fallocate(spool->fd, FALLOC_FL_KEEP_SIZE, (off_t) spool->size,
                      (off_t) (spool->reserved - spool->size)) < 0 &&
            (errno == ENOSPC || errno == EDQUOT))
                spool->write_error = -errno;
        return spool->write_error;
}

static int spool_append(Spool *spool, Worker__Event *event, bool sync) {
        _cleanup_buffer_ Buffer frame = {};

        event->number = spool->n_events + 1;
        frame_pack(&frame, event);

        if (!sync && reserve(spool, frame.size) < 0)
                return spool->write_error;

        int r = write_all(spool->fd, buffer_bytes(&frame));
        if (r >= 0 && sync)
                r = errno_result(fdatasync(spool->fd));
        if (r < 0) {
                /* Half an event would hide the outcome that reports this failure. */
                if (ftruncate(spool->fd, (off_t) spool->size) < 0)
                        spool->fd = -1;
                return spool->write_error = r;
        }

        spool->n_events++;
        spool->size += frame.size;
        return 0;
}

void spool_flush(Spool *spool) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Output output = WORKER__OUTPUT__INIT;

        output.data = proto_field(buffer_bytes(&spool->pending));
        output.log = !!(spool->pending_flags & OUTPUT_LOG);
        output.answer = !!(spool->pending_flags & OUTPUT_ANSWER);
        output.patch = !!(spool->pending_flags & OUTPUT_PATCH);
        output.bundle = !!(spool->pending_flags & OUTPUT_BUNDLE);
        event.kind_case = WORKER__EVENT__KIND_OUTPUT;
        event.output = &output;

        /* Nothing follows a failed write, so that what is there has no hole. */
        if (spool->pending.size > 0 && spool->write_error == 0)
                (void) spool_append(spool, &event, false);
        buffer_done(&spool->pending);
        spool->flush_at = USEC_INFINITY;
}

static void spool_queue(Spool *spool, Bytes data, OutputFlags flags) {
        if (data.size == 0 || flags == 0)
                return;
        if (flags != spool->pending_flags)
                spool_flush(spool);
        spool->pending_flags = flags;

        while (data.size > 0) {
                Bytes piece = bytes_head(data, OUTPUT_SIZE_MAX - spool->pending.size);

                buffer_append(&spool->pending, piece);
                data = bytes_skip(data, piece.size);
                if (spool->pending.size == OUTPUT_SIZE_MAX)
                        spool_flush(spool);
        }

        /* Once the log is closed, only full events are sure to fit the rest of the answer. */
        if (spool->pending.size > 0 && spool->flush_at == USEC_INFINITY && !spool->log_closed)
                spool->flush_at = clock_now(CLOCK_BOOTTIME) + FLUSH_DELAY;
}

static size_t spool_optional_room(const Spool *spool) {
        return OPTIONAL_SIZE_MAX - MIN(spool->size + spool->pending.size, OPTIONAL_SIZE_MAX);
}

static void spool_queue_logged(Spool *spool, Bytes data, OutputFlags flags) {
        size_t room = MIN(LOG_SIZE_MAX - strlen(LOG_END) - spool->log_size, spool_optional_room(spool));
        Bytes logged = bytes_head(data, room);

        spool_queue(spool, logged, flags);
        spool->log_size += logged.size;
        if (logged.size == data.size)
                return;

        spool_queue(spool, bytes_from_string(LOG_END), OUTPUT_LOG);
        spool_flush(spool);
        spool->log_closed = true;
        spool_queue(spool, bytes_skip(data, logged.size), flags & ~OUTPUT_LOG);
}

void spool_output(Spool *spool, Bytes data, OutputFlags flags) {
        if (flags & OUTPUT_ANSWER) {
                spool->answer_cut |= data.size > ANSWER_SIZE_MAX - spool->answer_size;
                data = bytes_head(data, ANSWER_SIZE_MAX - spool->answer_size);
                spool->answer_size += data.size;
        }

        if ((flags & OUTPUT_LOG) && !spool->log_closed)
                spool_queue_logged(spool, data, flags);
        else
                spool_queue(spool, data, flags & ~OUTPUT_LOG);
}

static void spool_add(Spool *spool, Worker__Event *event) {
        spool_flush(spool);
        if (spool->write_error == 0)
                (void) spool_append(spool, event, false);
}

void spool_steered(Spool *spool, const char *id) {
        Worker__Event event = WORKER__EVENT__INIT;

        event.kind_case = WORKER__EVENT__KIND_STEERED;
        event.steered = (char *) id;
        spool_add(spool, &event);
}

bool spool_ask(Spool *spool, const Worker__Ask *ask) {
        Worker__Event event = WORKER__EVENT__INIT;

        if (spool_optional_room(spool) == 0)
                return false;

        event.kind_case = WORKER__EVENT__KIND_ASK;
        event.ask = (Worker__Ask *) ask;
        spool_add(spool, &event);
        return true;
}

void spool_asked(Spool *spool, const char *id, bool approved) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Asked asked = WORKER__ASKED__INIT;

        asked.id = (char *) id;
        asked.approved = approved;
        event.kind_case = WORKER__EVENT__KIND_ASKED;
        event.asked = &asked;
        spool_add(spool, &event);
}

void spool_recover(Spool *spool) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Recovering recovering = WORKER__RECOVERING__INIT;

        event.kind_case = WORKER__EVENT__KIND_RECOVERING;
        event.recovering = &recovering;
        spool_add(spool, &event);
}

void spool_progress(Spool *spool, const char *activity, Usage usage) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Progress progress = WORKER__PROGRESS__INIT;
        Worker__Usage spent = usage_message(usage);

        if (spool_optional_room(spool) == 0)
                return;

        progress.activity = (char *) activity;
        progress.usage = &spent;
        event.kind_case = WORKER__EVENT__KIND_PROGRESS;
        event.progress = &progress;
        spool_add(spool, &event);
}

void spool_note_dropped(Spool *spool, uint64_t n_lines) {
        uint64_t header = htole64(n_lines);

        /* With O_APPEND, pwrite() appends too. */
        if (fcntl(spool->fd, F_SETFL, 0) < 0 || pwrite(spool->fd, &header, sizeof(header), 0) < 0)
                spool->write_error = -errno;
        (void) fcntl(spool->fd, F_SETFL, O_APPEND);
        spool->size = MAX(spool->size, (uint64_t) MONITOR_HEADER_SIZE);
}

void spool_lines(Spool *spool, Bytes text, uint64_t last) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Lines lines = WORKER__LINES__INIT;

        lines.text = proto_field(text);
        lines.last = last;
        lines.time_usec = clock_now(CLOCK_REALTIME);
        event.kind_case = WORKER__EVENT__KIND_LINES;
        event.lines = &lines;
        spool_add(spool, &event);
}

uint64_t spool_backlog(const Spool *spool) {
        off_t start = lseek(spool->fd, FIRST_BLOCK_SIZE_MAX, SEEK_DATA);

        return start < 0 ? 0 : spool->size - MIN((uint64_t) start, spool->size);
}

void spool_sync(Spool *spool) {
        if (fdatasync(spool->fd) < 0)
                spool->write_error = -errno;
}

int spool_check(const Spool *spool, Error *error) {
        if (spool->write_error < 0)
                return error_set_errno(error, spool->write_error, "Failed to record the agent's output: %m");
        if (spool->answer_cut)
                return error_set(error, ERROR_OUTPUT_TOO_LARGE,
                                 "The answer is longer than %zu MiB. Have the agent write it to a file.",
                                 ANSWER_SIZE_MAX / MIB);
        return 0;
}

int spool_finish(Spool *spool, Worker__State state, const Error *error, Usage usage,
                 const Remains *remains) {
        Worker__Event event = WORKER__EVENT__INIT;
        Worker__Outcome outcome = WORKER__OUTCOME__INIT;
        Worker__Edits edits = WORKER__EDITS__INIT;
        Worker__Usage spent = usage_message(usage);

        assert(spool->pending.size == 0);

        outcome.state = state;
        outcome.reason = (char *) error_name(error->code);
        outcome.error = (char *) error->message;
        outcome.usage = &spent;
        outcome.disk_bytes = remains->disk_bytes;
        outcome.edits = remains->has_edits ? &edits : NULL;
        edits.base_commit = (char *) remains->base;
        edits.commit = (char *) remains->commit;
        event.kind_case = WORKER__EVENT__KIND_OUTCOME;
        event.outcome = &outcome;
        return spool_append(spool, &event, true);
}
