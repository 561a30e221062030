#include <dirent.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "node/job.h"
#include "node/worker-private.h"

/* Added to a turn's number, it gives a recovery a scope of its own. */
#define RECOVERY_TURN 1000000
/* Steering leaves this much of the FIFO to a stop. */
#define FIFO_RESERVE (8 * KIB)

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
        preparation_free(w->preparation);
        worker_end_push(w);
        proto_free(w->dispatch);
        proto_free(w->outcome);
        free(w->push_result);
        buffer_done(&w->job);
        free(w->failure);
        free(w);
}

void worker_set_failure(Worker *w, const Error *error) {
        if (w->failure)
                return;

        log_agent(w->turn->entry.agent_id, "%s", error->message);
        *(w->failure = new0(Error, 1)) = *error;
}

static void check_gone(Worker *w) {
        if (worker_is_gone(w))
                ledger_turn_ended(manager_ledger(w->manager), w->turn);
        worker_forward(w);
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
                worker_forward(find_worker(m, event->name));
        else /* Events were lost. */
                TAILQ_FOREACH(turn, &m->ledger.turns, link)
                        worker_forward(turn->worker);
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
                worker_set_failure(w, &error);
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

/* No worker has started, and none will. */
static void give_up(Worker *w, const Error *why) {
        w->preparation = preparation_free(w->preparation);
        close_fifo(w);
        worker_set_failure(w, why);
        w->phase = PHASE_LAUNCHED;
        check_gone(w);
}

static void launch(Worker *w) {
        LauncherRequest request =
                launcher_request(w->manager, w->turn, LAUNCHER__OPERATION__OPERATION_LAUNCH);
        Error error;
        Berth berth;

        int r = create_files(w, request.fds);
        buffer_done(&w->job);
        if (r < 0) {
                for (size_t i = 0; i < LAUNCH_FDS; i++)
                        safe_close(request.fds[i]);
                (void) error_set_full(&error, ERROR_LAUNCH_FAILED, r,
                                      "The node cannot create the turn's files: %m");
                return give_up(w, &error);
        }

        if (w->turn->entry.has_workspace && berth_load(w->manager, request.agent_id, &berth)) {
                STRING_COPY(request.mirror, berth.mirror);
                STRING_COPY(request.cache, berth_has_cache(w->manager, &berth) ? berth.mirror : "");
                request.shared = berth.is_shared;
        }

        log_agent(request.agent_id, "%s turn %u.", w->is_recovering ? "Saving the edits of" : "Launching",
                  request.turn);
        w->phase = PHASE_LAUNCHING;
        request.turn += w->is_recovering ? RECOVERY_TURN : 0;
        request.on_reply = on_launched;
        launcher_submit(w->manager->launcher, &request);

        if (w->turn->stop_reason != ERROR_NONE && !w->is_recovering)
                worker_stop(w->manager, w->turn);
}

static void delete_files(Manager *m, const char *turn_id) {
        (void) unlinkat(m->spool_directory, turn_id, 0);
        (void) unlinkat(m->spool_directory, fifo_name(turn_id).text, 0);
}

bool worker_recover(Worker *w, const Error *why) {
        Verdict verdict;
        Error ignored;
        Berth berth;

        if (w->is_recovering || w->reader.is_recovery || w->spool < 0 ||
            (error_info(why->code)->flags & RETRY_SAFE) ||
            !berth_load(w->manager, w->turn->entry.agent_id, &berth) || !berth.has_checkout)
                return false;

        (void) verdict_init(&verdict, w->turn->entry.turn_id, w->after_event + 1, why);
        (void) job_pack(w->manager, w->turn, &berth, NULL, &verdict.outcome, &w->job, &ignored);
        worker_set_failure(w, why);

        /* The hub has been sent all of the old spool. */
        w->is_recovering = true;
        w->reader = (SpoolReader){};
        w->spool = safe_close(w->spool);
        delete_files(w->manager, w->turn->entry.turn_id);
        launch(w);
        return true;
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

void worker_launch(void *userdata, Turn *turn) {
        gate_hold(((Manager *) userdata)->gate, release_launch, ticket_new(userdata, turn));
}

static void take_berth(Worker *w, const Berth *berth, const Channel__Dispatch *dispatch) {
        Ledger *ledger = manager_ledger(w->manager);
        Error error;

        if (job_pack(w->manager, w->turn, berth, dispatch, NULL, &w->job, &error) < 0)
                return give_up(w, &error);

        berth_save(w->manager, berth);
        ledger_launch(ledger, w->turn);
}

static void on_prepared(const Berth *berth, const Error *error, void *userdata) {
        Worker *w = userdata;

        if (error)
                give_up(w, error);
        else
                take_berth(w, berth, w->dispatch);
        w->preparation = preparation_free(w->preparation);
        w->dispatch = proto_free(w->dispatch);
}

void worker_prepare(void *userdata, Turn *turn, const Channel__Dispatch *dispatch) {
        Manager *m = userdata;
        Worker *w = worker_new(m, turn, PHASE_PREPARING);
        Berth berth;
        Error error;

        bool is_new = !berth_load(m, turn->entry.agent_id, &berth);
        if (berth.is_evicted)
                return give_up(w,
                               &(Error){ ERROR_SESSION_LOST, "The node has deleted this agent's workspace "
                                                             "to make room. Spawn a new agent." });

        int r = is_new && dispatch->workspace ? berth_plan(m, turn, dispatch->workspace, &berth, &error) : 0;

        STRING_COPY(turn->mirror, berth.mirror);
        if (r < 0 || berths_make_room(m, is_new, &error) < 0)
                return give_up(w, &error);

        turn->entry.has_workspace = berth.has_checkout;
        if (r == 0)
                return take_berth(w, &berth, dispatch);

        w->dispatch = proto_duplicate(dispatch);
        w->preparation = preparation_start(m, turn, w->dispatch->workspace, &berth, on_prepared, w);
}

void worker_take_bundle_piece(void *userdata, Turn *turn, const Channel__BundlePiece *piece) {
        if (turn->worker->preparation)
                preparation_take_piece(turn->worker->preparation, piece);
}

/* Whole or not at all. What does not fit is not lost: the hub makes it the next turn, or the ledger kills.
 */
static void send_command(Worker *w, const Worker__Command *command, size_t reserve) {
        _cleanup_buffer_ Buffer framed = {};
        int n_unread = 0;

        frame_pack(&framed, command);
        if (w->fifo >= 0 && ioctl(w->fifo, FIONREAD, &n_unread) >= 0 &&
            (reserve == 0 ||
             2 * (size_t) n_unread + framed.size + reserve <= (size_t) MAX(fcntl(w->fifo, F_GETPIPE_SZ), 0)))
                (void) write_all(w->fifo, buffer_bytes(&framed));
}

void worker_steer(void *userdata, Turn *turn, const Worker__Steer *message) {
        Worker__Command command = WORKER__COMMAND__INIT;

        command.kind_case = WORKER__COMMAND__KIND_STEER;
        command.steer = (Worker__Steer *) message;
        send_command(turn->worker, &command, FIFO_RESERVE);
}

void worker_stop(void *userdata, Turn *turn) {
        Worker__Command command = WORKER__COMMAND__INIT;
        Worker__Stop stop = WORKER__STOP__INIT;
        Error why;

        if (turn->worker->push)
                return worker_abandon_push(turn->worker);
        if (turn->worker->preparation) {
                ledger_explain_loss(&turn->worker->manager->ledger, turn, &why);
                return give_up(turn->worker, &why);
        }

        if (turn->stop_reason == ERROR_NONE)
                return;

        stop.reason = (char *) error_name(turn->stop_reason);
        stop.error = turn->stop_message;
        command.kind_case = WORKER__COMMAND__KIND_STOP;
        command.stop = &stop;
        send_command(turn->worker, &command, 0);
}

void worker_kill(void *userdata, Turn *turn) {
        LauncherRequest request = launcher_request(userdata, turn, LAUNCHER__OPERATION__OPERATION_KILL);

        log_agent(request.agent_id, "Killing turn %u.", request.turn);
        launcher_submit(((Manager *) userdata)->launcher, &request);
}

static void release_files(void *payload, const Error *error) {
        _cleanup_free_ TurnTicket *ticket = payload;

        /* Also after a full disk: the hub has the events, and this is what makes room. */
        delete_files(ticket->manager, ticket->turn_id);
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

        _cleanup_free_ char *mirrors = mirror_path(m, "");

        m->scratch_directory = xasprintf("%s/scratch", m->daemon->state_directory);
        (void) remove_tree(m->scratch_directory);

        int r = make_directory(m->scratch_directory, 0700);
        if (r >= 0)
                r = make_directory(mirrors, 0700);
        if (r >= 0)
                r = make_directory(path, 0700);
        if (r >= 0)
                r = m->spool_directory = errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r >= 0)
                r = sd_event_add_inotify(m->daemon->event, &m->spool_watch, path, IN_MODIFY,
                                         on_spool_changed, m);
        return r < 0 ? error_set_errno(error, r, "Cannot watch %s: %m", path) : 0;
}
