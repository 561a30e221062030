#include <pthread.h>

#include "base/daemon.h"
#include "base/database.h"
#include "base/fs.h"
#include "relay/store.h"

/* Far fewer pointers than a pipe holds, so a write to one never blocks. */
#define PENDING_MAX 256
#define MACHINES_PER_ACCOUNT_MAX 20000

static const char *const migrations[] = {
        "CREATE TABLE machines ("
        "  account TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL, key_hash BLOB NOT NULL UNIQUE,"
        "  ticket_hash BLOB NOT NULL UNIQUE, PRIMARY KEY (account, name)) STRICT;"
        /* An owner's invitation has an empty name. */
        "CREATE TABLE invitations ("
        "  account TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL, ticket_hash BLOB NOT NULL UNIQUE,"
        "  expires INTEGER NOT NULL, PRIMARY KEY (account, name)) STRICT",
        "ALTER TABLE machines ADD COLUMN stamp TEXT NOT NULL DEFAULT ''",
        NULL,
};

typedef struct Work {
        StoreJob job;
        Error error;
} Work;

struct Store {
        Database *db;
        pthread_t thread;
        bool has_thread;
        /* Each carries pointers to Work. */
        int to_thread[2], from_thread[2];
        sd_event_source *source;
        size_t n_pending;
};

static int invite(Database *db, StoreJob *job, Error *error) {
        usec_t now = clock_now(CLOCK_REALTIME);

        DB_FOREACH(row, db, "SELECT 1 FROM machines WHERE account = ?1 AND (name = ?2 OR ?2 = '')",
                   DB_TEXT(job->account), DB_TEXT(job->name)) {
                if (job->role == ROLE_OWNER)
                        return error_set(
                                error, ERROR_ALREADY_EXISTS,
                                "The account %s has an owner already. Use --account for another fleet.",
                                job->account);
                return error_set(
                        error, ERROR_ALREADY_EXISTS,
                        "A machine named %s has joined already. Choose another name, or run `nfltrctl "
                        "revoke %s` first.",
                        job->name, job->name);
        }

        DB_WRITE(db, "DELETE FROM invitations WHERE expires < ?", DB_INT(now));
        DB_FOREACH(row, db,
                   "SELECT (SELECT count(*) FROM machines WHERE account = ?1) +"
                   "       (SELECT count(*) FROM invitations WHERE account = ?1)",
                   DB_TEXT(job->account))
                if (row_int(&row, 0) >= MACHINES_PER_ACCOUNT_MAX)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "An account has at most %d machines. Revoke some.",
                                         MACHINES_PER_ACCOUNT_MAX);

        if (DB_WRITE(db,
                     "INSERT INTO invitations VALUES (?, ?, ?, ?, ?) ON CONFLICT (ticket_hash) DO NOTHING "
                     "ON CONFLICT DO UPDATE SET role = ?3, ticket_hash = ?4, expires = ?5",
                     DB_TEXT(job->account), DB_TEXT(job->name), DB_TEXT(role_name(job->role)),
                     DB_BLOB(KEY_BYTES(job->ticket_hash)), DB_INT(now + job->ttl)) == 0)
                return error_set(error, ERROR_ALREADY_EXISTS, "That ticket is in use.");
        return 0;
}

static void read_machine(Row *row, StoreJob *job) {
        STRING_COPY(job->account, row_text(row, 0));
        if (!isempty(row_text(row, 1)))
                STRING_COPY(job->name, row_text(row, 1));
        job->role = role_from_name(row_text(row, 2));
}

static int redeem(Database *db, StoreJob *job, Error *error) {
        Value ticket = DB_BLOB(KEY_BYTES(job->ticket_hash)), key = DB_BLOB(KEY_BYTES(job->key_hash));

        DB_FOREACH(row, db,
                   "SELECT account, name, role FROM machines WHERE ticket_hash = ? AND key_hash = ?", ticket,
                   key) {
                read_machine(&row, job);
                return 0;
        }

        DB_FOREACH(row, db,
                   "SELECT account, name, role FROM invitations WHERE ticket_hash = ? AND expires >= ?",
                   ticket, DB_INT(clock_now(CLOCK_REALTIME)))
                read_machine(&row, job);

        if (job->role == ROLE_OWNER && isempty(job->name))
                return error_set(error, ERROR_INVALID_ARGUMENT, "An owner needs a name of " NAME_RULE ".");
        if (job->role == ROLE_NONE ||
            DB_WRITE(db, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?, ?, ?, '')", DB_TEXT(job->account),
                     DB_TEXT(job->name), DB_TEXT(role_name(job->role)), key, ticket) == 0)
                return error_set(error, ERROR_TOKEN_REFUSED,
                                 "The token is spent, expired or not from this relay. Get a new one.");

        DB_WRITE(db, "DELETE FROM invitations WHERE ticket_hash = ?", ticket);
        return 0;
}

static int revoke_machine(Database *db, StoreJob *job, Error *error) {
        Value account = DB_TEXT(job->account), name = DB_TEXT(job->name);
        int n = DB_WRITE(db, "DELETE FROM machines WHERE account = ? AND name = ?", account, name);

        n += DB_WRITE(db, "DELETE FROM invitations WHERE account = ? AND name = ?", account, name);
        return n > 0 ? 0 :
                       error_set(error, ERROR_NOT_FOUND, "No machine or invitation is named %s.", job->name);
}

static int keep_stamp(Database *db, StoreJob *job, Error *error) {
        DB_WRITE(db, "UPDATE machines SET stamp = ? WHERE key_hash = ?", DB_TEXT(job->stamp),
                 DB_BLOB(KEY_BYTES(job->key_hash)));
        return 0;
}

static Work *take_work(int fd) {
        void *work;

        return TEMP_FAILURE_RETRY(read(fd, &work, sizeof(work))) == sizeof(work) ? work : NULL;
}

static void pass_work(int fd, void *work) {
        if (write_all(fd, BYTES(&work, sizeof(work))) < 0)
                abort();
}

static void *store_thread(void *userdata) {
        static int (*const operations[])(Database *, StoreJob *, Error *) = {
                [STORE_INVITE] = invite,
                [STORE_REDEEM] = redeem,
                [STORE_REVOKE] = revoke_machine,
                [STORE_STAMP] = keep_stamp,
        };
        Store *s = userdata;

        for (Work *w; (w = take_work(s->to_thread[0]));) {
                (void) operations[w->job.operation](s->db, &w->job, &w->error);
                (void) database_commit(s->db, &w->error);
                pass_work(s->from_thread[1], w);
        }
        return NULL;
}

static void finish_one(Store *s) {
        _cleanup_free_ Work *w = must(take_work(s->from_thread[0]));

        s->n_pending--;
        w->job.on_done(&w->job, w->error.code == ERROR_NONE ? NULL : &w->error);
}

static int on_work_done(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        finish_one(userdata);
        return 0;
}

int store_submit(Store *s, const StoreJob *job, Error *error) {
        if (s->n_pending >= PENDING_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "The relay is busy. Try again in a moment.");

        Work *w = new0(Work, 1);

        w->job = *job;
        s->n_pending++;
        pass_work(s->to_thread[1], w);
        return 0;
}

DEFINE_CLEANUP(Store *, store_free)

int store_open(sd_event *event, const char *directory, MachineVisitor visit, void *userdata, Store **ret,
               Error *error) {
        _cleanup_free_ char *path = xasprintf("%s/relay.db", directory);
        _cleanup_(store_freep) Store *s = new0(Store, 1);

        *s = (Store){ .to_thread = { -1, -1 }, .from_thread = { -1, -1 } };

        int r = database_open(path, migrations, &s->db, error);
        if (r < 0)
                return r;

        database_on_failure(s->db, daemon_die);
        DB_FOREACH(row, s->db,
                   "SELECT 1 FROM machines WHERE length(key_hash) != 32 OR role NOT IN ('owner', 'hub', "
                   "'node')")
                database_set_damaged(s->db, "a machine has no key or role");
        DB_FOREACH(row, s->db, "SELECT account, name, role, key_hash, stamp FROM machines")
                visit(row_text(&row, 0), row_text(&row, 1), role_from_name(row_text(&row, 2)),
                      (const Key *) row_bytes(&row, 3).data, row_text(&row, 4), userdata);
        r = database_commit(s->db, error);
        if (r < 0)
                return r;

        if ((r = errno_result(pipe2(s->to_thread, O_CLOEXEC))) < 0 ||
            (r = errno_result(pipe2(s->from_thread, O_CLOEXEC))) < 0 ||
            (r = sd_event_add_io(event, &s->source, s->from_thread[0], EPOLLIN, on_work_done, s)) < 0 ||
            (r = -pthread_create(&s->thread, NULL, store_thread, s)) < 0)
                return error_set_errno(error, r, "Cannot start the store's thread: %m");

        s->has_thread = true;
        *ret = TAKE_PTR(s);
        return 0;
}

Store *store_free(Store *s) {
        if (!s)
                return NULL;

        while (s->n_pending > 0)
                finish_one(s);

        safe_close(s->to_thread[1]);
        if (s->has_thread)
                (void) pthread_join(s->thread, NULL);

        sd_event_source_disable_unref(s->source);
        safe_close(s->to_thread[0]);
        safe_close(s->from_thread[0]);
        safe_close(s->from_thread[1]);
        database_free(s->db);
        return mfree(s);
}
