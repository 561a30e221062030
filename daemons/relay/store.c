#include <pthread.h>
#include <sys/eventfd.h>

#include "base/daemon.h"
#include "base/database.h"
#include "base/index.h"
#include "relay/account-tables.h"
#include "relay/mailbox-tables.h"
#include "relay/store.h"

#define PENDING_PER_ACCOUNT_MAX 256
/* A wrong ticket costs no sync, and a right one must get in between many wrong ones. */
#define PENDING_OF_STRANGERS_MAX 16384
#define PENDING_MAIL_MAX 4096
#define PENDING_BYTES_MAX BYTES_PER_POOL_MAX
/* A commit takes no further jobs after a turn's length, or with this much in payloads. */
#define BATCH_BYTES_MAX (4 * MIB)
#define TURN_LENGTH (5 * USEC_PER_MSEC)
#define LANE_NAME_SIZE (NAME_SIZE + sizeof("/hooks"))

typedef struct Lane Lane;

typedef struct Work {
        StoreJob job, as_submitted;
        Lane *lane;
        size_t size;
        TAILQ_ENTRY(Work) link;
        Error error;
} Work;

typedef TAILQ_HEAD(WorkList, Work) WorkList;

/* One kind of jobs of one account. It exists while any is pending. A node that floods mailboxes thus holds
 * up neither its own revocation nor a webhook. */
struct Lane {
        char name[LANE_NAME_SIZE];
        size_t n_pending, n_bytes;
        WorkList queue;
        TAILQ_ENTRY(Lane) link;
};

struct Store {
        Database *db;
        MailboxTables tables;
        pthread_t thread;
        bool has_thread;
        int done_fd;
        sd_event_source *source;
        Index lanes;
        size_t n_pending;

        /* Guards the lanes' queues and all that follows. */
        pthread_mutex_t lock;
        pthread_cond_t has_work, has_room;
        /* The lanes that have a queue. It is the first one's turn. */
        TAILQ_HEAD(, Lane) turns;
        usec_t turn_end;
        WorkList done;
        MailboxTotals totals;
        bool is_stopping;
};

/* Waits for the first job of a commit, and returns NULL once the store is stopping and none is left. A
 * further one has to be ready, and for a mailbox. */
static Work *take_work(Store *s, bool is_first) {
        Work *w = NULL;

        pthread_mutex_lock(&s->lock);
        while (is_first && TAILQ_EMPTY(&s->turns) && !s->is_stopping)
                pthread_cond_wait(&s->has_work, &s->lock);

        Lane *lane = TAILQ_FIRST(&s->turns);
        if (lane && (is_first || TAILQ_FIRST(&lane->queue)->job.mail)) {
                usec_t now = clock_now(CLOCK_MONOTONIC);

                w = TAILQ_FIRST(&lane->queue);
                TAILQ_REMOVE(&lane->queue, w, link);
                s->turn_end = s->turn_end ?: now + TURN_LENGTH;
                if (TAILQ_EMPTY(&lane->queue) || now > s->turn_end) {
                        s->turn_end = 0;
                        TAILQ_REMOVE(&s->turns, lane, link);
                        if (!TAILQ_EMPTY(&lane->queue))
                                TAILQ_INSERT_TAIL(&s->turns, lane, link);
                }
        }
        pthread_mutex_unlock(&s->lock);
        return w;
}

static bool is_removal(const StoreJob *job) {
        return job->operation == STORE_REVOKE || job->operation == STORE_REMOVE_ACCOUNT;
}

static void run(Store *s, Work *w) {
        StoreJob *job = &w->job;

        w->error.code = ERROR_NONE;
        if (job->mail)
                (void) mailboxes_serve(&s->tables.mailboxes, job->mail, clock_now(CLOCK_REALTIME),
                                       &w->error);
        else if (account_tables_run(s->db, job, &w->error) >= 0 && is_removal(job))
                mailboxes_forget(&s->tables.mailboxes, job->account, job->name);
}

/* A full disk has undone @batch. What may yet succeed gets a small commit of its own. */
static void salvage(Store *s, WorkList *batch, const Error *full) {
        bool has_room = mailbox_tables_free_space(&s->tables, clock_now(CLOCK_REALTIME));
        Error error;
        Work *w;

        TAILQ_FOREACH(w, batch, link) {
                const MailboxJob *mail = w->job.mail;

                /* A backup has written nothing, and cannot be run twice. */
                if (w->job.operation == STORE_BACKUP)
                        continue;
                if (!has_room && (mail ? mailbox_job_needs_room(mail) : !is_removal(&w->job))) {
                        w->error = *full;
                        continue;
                }

                w->job = w->as_submitted;
                run(s, w);
                if (mailbox_tables_commit(&s->tables, COLLECT_NONE, clock_now(CLOCK_REALTIME), &error) >= 0)
                        continue;

                has_room = false;
                /* A pull loses only its delivery counts. */
                if (!mail || mail->operation != MAILBOX_PULL)
                        w->error = error;
        }
}

static bool run_batch(Store *s, WorkList *batch, Collection *ret) {
        usec_t end = 0;
        size_t size = 0;

        *ret = COLLECT_EXCESS;
        for (Work *w; (w = take_work(s, TAILQ_EMPTY(batch)));) {
                end = end ?: clock_now(CLOCK_MONOTONIC) + TURN_LENGTH;
                TAILQ_INSERT_TAIL(batch, w, link);
                run(s, w);
                if (w->job.mail ? w->job.mail->operation == MAILBOX_SWEEP : is_removal(&w->job))
                        *ret = COLLECT_ALL;
                if (!w->job.mail || (size += mailbox_job_size(w->job.mail)) >= BATCH_BYTES_MAX ||
                    clock_now(CLOCK_MONOTONIC) > end)
                        break;
        }
        return !TAILQ_EMPTY(batch);
}

/* Waits for the loop to take the last batch, so that what pulls have read cannot pile up. */
static void hand_back(Store *s, WorkList *batch) {
        pthread_mutex_lock(&s->lock);
        while (!TAILQ_EMPTY(&s->done) && !s->is_stopping)
                pthread_cond_wait(&s->has_room, &s->lock);
        TAILQ_CONCAT(&s->done, batch, link);
        s->totals = s->tables.mailboxes.totals;
        pthread_mutex_unlock(&s->lock);
        (void) eventfd_write(s->done_fd, 1);
}

static void *store_thread(void *userdata) {
        WorkList batch = TAILQ_HEAD_INITIALIZER(batch);
        Store *s = userdata;
        Error error;

        thread_yield_to_loop();
        for (Collection collection; run_batch(s, &batch, &collection);) {
                /* Even a pull waits for this, since it may have seen an envelope of the batch. */
                if (mailbox_tables_commit(&s->tables, collection, clock_now(CLOCK_REALTIME), &error) < 0)
                        salvage(s, &batch, &error);
                hand_back(s, &batch);
        }
        return NULL;
}

static void finish(Store *s, Work *w) {
        s->n_pending--;
        w->lane->n_bytes -= w->size;
        if (--w->lane->n_pending == 0) {
                index_remove(&s->lanes, w->lane->name);
                free(w->lane);
        }

        w->job.on_done(&w->job, w->error.code == ERROR_NONE ? NULL : &w->error);
        free(w);
}

static void finish_done(Store *s) {
        WorkList done = TAILQ_HEAD_INITIALIZER(done);

        pthread_mutex_lock(&s->lock);
        TAILQ_CONCAT(&done, &s->done, link);
        pthread_mutex_unlock(&s->lock);
        pthread_cond_signal(&s->has_room);

        TAILQ_FOREACH_SAFE(w, &done, link)
                finish(s, w);
}

static int on_work_done(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        (void) eventfd_read(fd, &(eventfd_t) { 0 });
        finish_done(userdata);
        return 0;
}

static Lane *lane_for(Store *s, const StoreJob *job) {
        char name[LANE_NAME_SIZE];

        (void) stpcpy(stpcpy(name, job->account), !job->mail                         ? "" :
                                                  mailbox_job_is_for_hook(job->mail) ? "/hooks" :
                                                                                       "/mail");

        Lane *lane = INDEX_FIND(&s->lanes, name, Lane, name);
        if (!lane) {
                lane = new0(Lane, 1);
                STRING_COPY(lane->name, name);
                TAILQ_INIT(&lane->queue);
                index_add(&s->lanes, lane->name);
        }
        return lane;
}

int store_submit(Store *s, const StoreJob *job, Error *error) {
        if (s->is_stopping)
                return error_set(error, ERROR_RELAY_DRAINING, "The relay is stopping.");

        Lane *lane = lane_for(s, job);
        size_t size = job->mail ? mailbox_job_size(job->mail) : 0;

        if (lane->n_pending >= (job->mail             ? PENDING_MAIL_MAX :
                                isempty(job->account) ? PENDING_OF_STRANGERS_MAX :
                                                        PENDING_PER_ACCOUNT_MAX) ||
            lane->n_bytes + size > PENDING_BYTES_MAX)
                return error_set(error, job->mail ? ERROR_TOO_MANY_REQUESTS : ERROR_LIMIT_EXCEEDED,
                                 "The relay is busy. Try again in a moment.");

        Work *w = new0(Work, 1);

        w->job = w->as_submitted = *job;
        w->lane = lane;
        w->size = size;
        lane->n_bytes += size;
        lane->n_pending++;
        s->n_pending++;

        pthread_mutex_lock(&s->lock);
        if (TAILQ_EMPTY(&lane->queue))
                TAILQ_INSERT_TAIL(&s->turns, lane, link);
        TAILQ_INSERT_TAIL(&lane->queue, w, link);
        pthread_mutex_unlock(&s->lock);
        pthread_cond_signal(&s->has_work);
        return 0;
}

bool store_is_idle(const Store *s) {
        return s->n_pending == 0;
}

void store_visit_hooks(const Store *s, HookVisitor visit, void *userdata) {
        mailboxes_visit_hooks(&s->tables.mailboxes, visit, userdata);
}

MailboxTotals store_mailbox_totals(Store *s) {
        pthread_mutex_lock(&s->lock);
        MailboxTotals totals = s->totals;
        pthread_mutex_unlock(&s->lock);
        return totals;
}

DEFINE_CLEANUP(Store *, store_free)

int store_open(sd_event *event, const char *directory, MachineVisitor visit, void *userdata, Store **ret,
               Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/relay.db", directory);
        _cleanup_(store_freep) Store *s = new0(Store, 1);

        *s = (Store) { .done_fd = -1,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .has_work = PTHREAD_COND_INITIALIZER,
                       .has_room = PTHREAD_COND_INITIALIZER };
        TAILQ_INIT(&s->turns);
        TAILQ_INIT(&s->done);

        int r = database_open(path, relay_migrations, &s->db, error);
        if (r < 0)
                return r;

        database_on_failure(s->db, daemon_die);
        account_tables_load(s->db, visit, userdata);
        mailbox_tables_load(&s->tables, s->db, clock_now(CLOCK_REALTIME));
        s->totals = s->tables.mailboxes.totals;
        r = database_commit(s->db, error);
        if (r < 0)
                return r;

        if ((r = s->done_fd = errno_result(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
            (r = sd_event_add_io(event, &s->source, s->done_fd, EPOLLIN, on_work_done, s)) < 0 ||
            (r = -pthread_create(&s->thread, NULL, store_thread, s)) < 0)
                return error_set_errno(error, r, "Cannot start the store's thread: %m");

        s->has_thread = true;
        *ret = TAKE_PTR(s);
        return 0;
}

Store *store_free(Store *s) {
        if (!s)
                return NULL;

        pthread_mutex_lock(&s->lock);
        s->is_stopping = true;
        pthread_cond_signal(&s->has_work);
        pthread_cond_signal(&s->has_room);
        pthread_mutex_unlock(&s->lock);
        if (s->has_thread)
                (void) pthread_join(s->thread, NULL);
        finish_done(s);

        sd_event_source_disable_unref(s->source);
        safe_close(s->done_fd);
        mailbox_tables_done(&s->tables);
        database_free(s->db);
        return mfree(s);
}
