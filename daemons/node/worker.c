#include <dirent.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "node/spool-reader.h"
#include "node/worker.h"

typedef enum Phase {
        /* The ledger's entry is not synced yet, so nothing may be launched or said. */
        PHASE_COMMITTING,
        /* If the worker is gone now, the launcher's reply will say why. */
        PHASE_LAUNCHING,
        PHASE_LAUNCHED,
} Phase;

typedef struct Worker {
        Manager *manager;
        Turn *turn;
        Phase phase;
        Buffer job;

        int spool, fifo;
        sd_event_source *hangup;
        /* Set if the node has to give the outcome for a reason other than a lost worker. */
        Error *failure;

        /* Which of the hub's channels is watching, and how far it has got. */
        bool is_watched, has_said_accepted, has_sent_outcome;
        uint64_t generation, after_event;
        SpoolReader reader;
} Worker;

typedef struct FileName {
        char text[RANDOM_ID_SIZE + 8];
} FileName;

static FileName fifo_name(const char *turn_id) {
        FileName name;

        snprintf(name.text, sizeof(name.text), "%s.fifo", turn_id);
        return name;
}

static Worker *find_worker(Manager *m, const char *turn_id) {
        Turn *turn = ledger_turn(&m->ledger, turn_id);

        return turn ? turn->worker : NULL;
}

static Worker *worker_new(Manager *m, Turn *turn, Phase phase) {
        Worker *w = turn->worker = new0(Worker, 1);

        *w = (Worker){ m, turn, phase, .spool = -1, .fifo = -1 };
        return w;
}

static void close_fifo(Worker *w) {
        w->hangup = sd_event_source_disable_unref(w->hangup);
        w->fifo = safe_close(w->fifo);
}

static void worker_free(Worker *w) {
        if (!w)
                return;

        w->turn->worker = NULL;
        close_fifo(w);
        safe_close(w->spool);
        buffer_done(&w->job);
        free(w->failure);
        free(w);
}

static void set_failure(Worker *w, const Error *error) {
        log_agent(w->turn->entry.agent_id, "%s", error->message);
        if (!w->failure)
                *(w->failure = new0(Error, 1)) = *error;
}

static Channel *watcher(const Worker *w) {
        const Patron *patron = w->turn->patron;

        return w->is_watched && w->generation == patron->generation ? patron->channel : NULL;
}

static void send_events(Worker *w, SpoolBatch *batch) {
        Channel__Events events = CHANNEL__EVENTS__INIT;

        events.turn_id = w->turn->entry.turn_id;
        events.events = batch->events;
        events.n_events = batch->n;
        channel_send(watcher(w), MESSAGE(EVENTS, events, &events));

        w->has_said_accepted = true;
        w->has_sent_outcome = w->reader.has_outcome;
        w->after_event = MAX(w->after_event, w->reader.n_events);
}

static void send_verdict(Worker *w) {
        Verdict verdict;
        Error loss;

        ledger_explain_loss(&w->manager->ledger, w->turn, &loss);
        channel_send(watcher(w), verdict_init(&verdict, w->turn->entry.turn_id, w->after_event + 1,
                                              w->failure ?: &loss));
        w->has_sent_outcome = true;
}

/* Sends one batch from the spool, which is the only buffer there is. Returns true if there may be more. */
static bool pump_once(Worker *w) {
        static uint8_t chunk[SPOOL_READ_SIZE];
        _cleanup_(spool_batch_done) SpoolBatch batch = {};

        if (w->phase == PHASE_COMMITTING || w->has_sent_outcome || !watcher(w) ||
            channel_is_congested(watcher(w)))
                return false;

        ssize_t size = pread(w->spool, chunk, sizeof(chunk), (off_t) w->reader.offset);
        int n = spool_read(&w->reader, BYTES(chunk, (size_t) MAX(size, 0)), w->after_event, &batch);
        bool is_gone = w->phase == PHASE_LAUNCHED && w->fifo < 0;

        /* After a crash, garbage at the end is to be expected. */
        if (n < 0 && !is_gone && !w->failure) {
                set_failure(w, &(Error){ ERROR_SPOOL_CORRUPT,
                                         "The worker wrote something that is not an event." });
                worker_kill(w->manager, w->turn);
        }

        if (n <= 0 && is_gone)
                send_verdict(w);
        else if (batch.n > 0 || (!w->has_said_accepted && w->phase == PHASE_LAUNCHED))
                send_events(w, &batch);

        if (w->has_sent_outcome)
                ledger_turn_ended(manager_ledger(w->manager), w->turn);
        return n > 0;
}

static void pump(Worker *w) {
        while (w && pump_once(w))
                continue;
}

void workers_resume(Manager *m) {
        /* One batch each per round. Those that have had one go to the back, so that none starves the rest.
         */
        for (unsigned n_idle = 0; n_idle < m->ledger.n_turns;) {
                Turn *turn = TAILQ_FIRST(&m->ledger.turns);

                TAILQ_REMOVE(&m->ledger.turns, turn, link);
                TAILQ_INSERT_TAIL(&m->ledger.turns, turn, link);
                n_idle = pump_once(turn->worker) ? 0 : n_idle + 1;
        }
}

static void check_gone(Worker *w) {
        if (w->phase == PHASE_LAUNCHED && w->fifo < 0)
                ledger_turn_ended(manager_ledger(w->manager), w->turn);
        pump(w);
}

static int on_hangup(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        close_fifo(userdata);
        check_gone(userdata);
        return 0;
}

static int on_spool_changed(sd_event_source *source, const struct inotify_event *event, void *userdata) {
        Manager *m = userdata;
        Turn *turn;

        if (event->len > 0)
                pump(find_worker(m, event->name));
        else /* Events were lost. */
                TAILQ_FOREACH(turn, &m->ledger.turns, link)
                        pump(turn->worker);
        return 0;
}

/* Opening the FIFO fails if it has no reader, and epoll reports an error on it once it loses the last. */
static int open_files(Worker *w) {
        const char *turn_id = w->turn->entry.turn_id;
        Manager *m = w->manager;

        w->spool = errno_result(openat(m->spool_directory, turn_id, O_RDONLY | O_CLOEXEC));
        w->fifo = errno_result(
                openat(m->spool_directory, fifo_name(turn_id).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC));
        if (w->spool < 0 || w->fifo < 0)
                return MIN(w->spool, w->fifo);
        return sd_event_add_io(m->daemon->event, &w->hangup, w->fifo, 0, on_hangup, w);
}

static int create_files(Worker *w, int fds[static LAUNCH_FDS]) {
        const char *turn_id = w->turn->entry.turn_id;
        int directory = w->manager->spool_directory;
        FileName fifo = fifo_name(turn_id);

        if ((fds[0] = memfd_create("nfltr-job", MFD_CLOEXEC)) < 0 ||
            (fds[1] = openat(directory, turn_id, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600)) <
                    0 ||
            mkfifoat(directory, fifo.text, 0600) < 0 ||
            (fds[2] = openat(directory, fifo.text, O_RDWR | O_CLOEXEC)) < 0)
                return -errno;

        int r = write_all(fds[0], buffer_bytes(&w->job));
        return r < 0 ? r : open_files(w);
}

static void on_launched(const LauncherRequest *request, const Launcher__Reply *reply) {
        Worker *w = find_worker(request->userdata, request->turn_id);
        Error error;

        if (!w)
                return;

        if (reply && !isempty(reply->error)) {
                (void) error_set(&error, ERROR_LAUNCH_FAILED, "%s", reply->error);
                set_failure(w, &error);
        }
        w->phase = PHASE_LAUNCHED;
        check_gone(w);
}

static LauncherRequest launcher_request(Manager *m, const Turn *turn, Launcher__Operation operation) {
        LauncherRequest request = { operation, .turn = turn->entry.number, .fds = { -1, -1, -1 },
                                    .userdata = m };

        STRING_COPY(request.agent_id, turn->entry.agent_id);
        STRING_COPY(request.turn_id, turn->entry.turn_id);
        return request;
}

static void launch(Worker *w) {
        LauncherRequest request =
                launcher_request(w->manager, w->turn, LAUNCHER__OPERATION__OPERATION_LAUNCH);
        Error error;

        int r = create_files(w, request.fds);
        buffer_done(&w->job);
        if (r < 0) {
                for (size_t i = 0; i < LAUNCH_FDS; i++)
                        safe_close(request.fds[i]);
                close_fifo(w);
                (void) error_set_full(&error, ERROR_LAUNCH_FAILED, r,
                                      "The node cannot create the turn's files: %m");
                set_failure(w, &error);
                w->phase = PHASE_LAUNCHED;
                return check_gone(w);
        }

        w->phase = PHASE_LAUNCHING;
        request.on_reply = on_launched;
        launcher_submit(w->manager->launcher, &request);
        log_agent(request.agent_id, "Launching turn %u.", request.turn);

        if (w->turn->stop_reason != ERROR_NONE)
                worker_stop(w->manager, w->turn);
}

/* What the gate holds. The turn may be gone by the time of the commit. */
typedef struct TurnTicket {
        Manager *manager;
        char turn_id[RANDOM_ID_SIZE];
} TurnTicket;

static TurnTicket *ticket_new(Manager *m, const Turn *turn) {
        TurnTicket *ticket = new0(TurnTicket, 1);

        ticket->manager = m;
        STRING_COPY(ticket->turn_id, turn->entry.turn_id);
        return ticket;
}

static void release_launch(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;
        Worker *w = find_worker(ticket->manager, ticket->turn_id);

        if (w && !error)
                launch(w);
}

void worker_launch(void *userdata, Turn *turn, const Channel__Dispatch *dispatch) {
        Worker__Job job = WORKER__JOB__INIT;
        Manager *m = userdata;

        job.agent_id = turn->entry.agent_id;
        job.turn_id = turn->entry.turn_id;
        job.task = dispatch->task;
        abilities_configure_job(&m->abilities, dispatch->flavor, &job);

        frame_pack(&worker_new(m, turn, PHASE_COMMITTING)->job, &job);
        gate_hold(m->gate, release_launch, ticket_new(m, turn));
}

void worker_watch(void *userdata, Turn *turn, uint64_t after_event) {
        Worker *w = turn->worker;

        if (watcher(w))
                return;

        if (w->reader.has_outcome || after_event < w->reader.n_events)
                w->reader = (SpoolReader){};
        w->is_watched = true;
        w->has_said_accepted = w->has_sent_outcome = false;
        w->generation = turn->patron->generation;
        w->after_event = after_event;
        pump(w);
}

void worker_stop(void *userdata, Turn *turn) {
        Worker__Command command = WORKER__COMMAND__INIT;
        Worker__Stop stop = WORKER__STOP__INIT;
        _cleanup_buffer_ Buffer framed = {};

        stop.reason = (char *) error_name(turn->stop_reason);
        stop.error = turn->stop_message;
        command.kind_case = WORKER__COMMAND__KIND_STOP;
        command.stop = &stop;
        frame_pack(&framed, &command);

        /* It is under PIPE_BUF, so it goes whole or not at all. If not, the ledger kills the worker soon. */
        (void) write_all(turn->worker->fifo, buffer_bytes(&framed));
}

void worker_kill(void *userdata, Turn *turn) {
        LauncherRequest request = launcher_request(userdata, turn, LAUNCHER__OPERATION__OPERATION_KILL);

        log_agent(request.agent_id, "Killing turn %u.", request.turn);
        launcher_submit(((Manager *) userdata)->launcher, &request);
}

static void release_files(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;

        /* Also after a full disk: the hub has the events, and this is what makes room. */
        (void) unlinkat(ticket->manager->spool_directory, ticket->turn_id, 0);
        (void) unlinkat(ticket->manager->spool_directory, fifo_name(ticket->turn_id).text, 0);
}

void worker_forget(void *userdata, Turn *turn) {
        worker_free(turn->worker);
        gate_hold_lazily(((Manager *) userdata)->gate, release_files, ticket_new(userdata, turn));
}

static void delete_strays(Manager *m) {
        _cleanup_free_ struct dirent **entries = NULL;
        int n = scandirat(m->spool_directory, ".", &entries, NULL, NULL);

        for (int i = 0; i < n; i++) {
                _cleanup_free_ struct dirent *entry = entries[i];
                _cleanup_free_ char *turn_id = xstrndup(entry->d_name, strcspn(entry->d_name, "."));

                if (random_id_is_valid(turn_id) && !ledger_turn(&m->ledger, turn_id))
                        (void) unlinkat(m->spool_directory, entry->d_name, 0);
        }
}

void workers_adopt(Manager *m) {
        Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link) {
                Worker *w = worker_new(m, turn, PHASE_LAUNCHED);

                if (open_files(w) < 0)
                        close_fifo(w);
                else
                        log_agent(turn->entry.agent_id, "Adopted the running turn %u.", turn->entry.number);
                check_gone(w);
        }
        delete_strays(m);
}

void workers_release(Manager *m) {
        Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                worker_free(turn->worker);
}

int workers_start(Manager *m, Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/spool", m->daemon->state_directory);

        int r = make_directory(path, 0700);
        if (r >= 0)
                r = m->spool_directory = errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r >= 0)
                r = sd_event_add_inotify(m->daemon->event, &m->spool_watch, path, IN_MODIFY,
                                         on_spool_changed, m);
        return r < 0 ? error_set_errno(error, r, "Cannot watch %s: %m", path) : 0;
}
