#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "node/berths.h"
#include "node/helper.h"

#define DEFAULT_SHARE_OF_DISK 4
/* About what starting a turn takes. */
#define INODES_MIN 32

/* What deleting a workspace would cost. The numbers are stored. */
typedef enum Stake {
        STAKE_SESSION = 0,
        STAKE_UNPUSHED_EDITS = 1,
        /* It may hold edits that the hub does not have, so it is never evicted. */
        STAKE_ONLY_COPY = 2,
} Stake;

bool berth_load(Manager *m, const char *agent_id, Berth *ret) {
        *ret = (Berth) {};
        STRING_COPY(ret->agent_id, agent_id);

        DB_FOREACH(row, m->db,
                   "SELECT has_checkout, is_shared, returns_edits, mirror, commit_id, name, push_url,"
                   "  is_evicted, pushed_commit FROM berths WHERE agent_id = ?",
                   DB_TEXT(agent_id)) {
                ret->has_checkout = row_int(&row, 0);
                ret->is_shared = row_int(&row, 1);
                ret->returns_edits = row_int(&row, 2);
                STRING_COPY(ret->mirror, row_text(&row, 3));
                STRING_COPY(ret->commit, row_text(&row, 4));
                STRING_COPY(ret->name, row_text(&row, 5));
                STRING_COPY(ret->push_url, row_text(&row, 6));
                ret->is_evicted = row_int(&row, 7);
                STRING_COPY(ret->pushed_commit, row_text(&row, 8));
                return true;
        }
        return false;
}

void berth_save(Manager *m, const Berth *b) {
        DB_WRITE(m->db,
                 "INSERT INTO berths VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?, ?, '') ON CONFLICT DO UPDATE "
                 "SET stake = ?9",
                 DB_TEXT(b->agent_id), DB_INT(b->has_checkout), DB_INT(b->is_shared),
                 DB_INT(b->returns_edits), DB_TEXT(b->mirror), DB_TEXT(b->commit), DB_TEXT(b->name),
                 DB_TEXT(b->push_url),
                 DB_INT(b->has_checkout && !b->is_shared ? STAKE_ONLY_COPY : STAKE_SESSION),
                 DB_INT(steady_now()));
}

void berth_delete(Manager *m, const char *agent_id) {
        DB_WRITE(m->db, "DELETE FROM berths WHERE agent_id = ?", DB_TEXT(agent_id));
}

static Stake stake_after(const Berth *berth, const Worker__Outcome *outcome) {
        bool has_completed = outcome->state == WORKER__STATE__STATE_COMPLETED;

        if (!berth->has_checkout || berth->is_shared || (has_completed && !berth->returns_edits))
                return STAKE_SESSION;
        if (!outcome->edits)
                return error_info(error_from_name(outcome->reason))->flags & RETRY_SAFE ?
                               STAKE_UNPUSHED_EDITS :
                               STAKE_ONLY_COPY;
        return outcome->edits->pushed || (has_completed && isempty(outcome->edits->commit)) ?
                       STAKE_SESSION :
                       STAKE_UNPUSHED_EDITS;
}

static void note_growth(Manager *m, uint64_t size) {
        m->disk_bytes_at_most += MIN(size, UINT64_MAX - m->disk_bytes_at_most);
}

void berth_note_outcome(Manager *m, const char *agent_id, const Worker__Outcome *outcome) {
        struct statvfs disk = {};
        Berth berth;

        (void) berth_load(m, agent_id, &berth);
        (void) fstatvfs(m->spool_directory, &disk);

        /* The worker's word is all there is, but it cannot take more than the disk has given out. */
        uint64_t size = MIN(outcome->disk_bytes, (uint64_t) (disk.f_blocks - disk.f_bfree) * disk.f_frsize);

        note_growth(m, size);
        DB_WRITE(m->db, "UPDATE berths SET disk_bytes = ?, stake = ?, used = ? WHERE agent_id = ?",
                 DB_INT(size), DB_INT(stake_after(&berth, outcome)), DB_INT(steady_now()),
                 DB_TEXT(agent_id));
}

void berth_note_push(Manager *m, const char *agent_id, const char *commit) {
        DB_WRITE(m->db, "UPDATE berths SET pushed_commit = ? WHERE agent_id = ?", DB_TEXT(commit),
                 DB_TEXT(agent_id));
}

char *mirror_path(const Manager *m, const char *key) {
        return xasprintf("%s/mirrors/%s", m->daemon->state_directory, key);
}

void mirror_note_size(Manager *m, const char *key, uint64_t disk_bytes) {
        note_growth(m, disk_bytes);
        DB_WRITE(m->db, "REPLACE INTO mirrors VALUES (?, ?, ?)", DB_TEXT(key), DB_INT(disk_bytes),
                 DB_INT(steady_now()));
}

/* @id is an agent's, or a mirror's. */
static bool is_in_use(const Manager *m, const char *id) {
        const Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                if (streq(turn->entry.agent_id, id) || streq(turn->mirror, id))
                        return true;
        return false;
}

typedef struct Eviction {
        Manager *manager;
        LauncherRequest request;
} Eviction;

static void release_eviction(void *payload, const Error *error) {
        _cleanup_free_ Eviction *e = payload;

        if (error)
                return;
        log_agent(e->request.agent_id, "Deleting the workspace to make room.");
        launcher_submit(e->manager->launcher, &e->request);
}

/* Each returns the bytes that it is about to free, or -1 if there is nothing left to evict. */

static int64_t evict_mirror(Manager *m) {
        char key[RANDOM_ID_SIZE] = "";
        int64_t size = -1;

        DB_FOREACH(row, m->db,
                   "SELECT key, disk_bytes FROM mirrors WHERE key NOT IN (SELECT mirror FROM berths WHERE "
                   "NOT is_evicted) ORDER BY used")
                if (!is_in_use(m, row_text(&row, 0))) {
                        STRING_COPY(key, row_text(&row, 0));
                        size = (int64_t) row_int(&row, 1);
                        break;
                }
        if (size < 0 || DB_WRITE(m->db, "DELETE FROM mirrors WHERE key = ?", DB_TEXT(key)) == 0)
                return -1;

        /* Out of the way at once, since the next turn may want that repository again. */
        _cleanup_free_ char *path = mirror_path(m, key),
                            *doomed = xasprintf("%s/trash-%" PRIu64, m->scratch_directory, steady_now());
        LauncherRequest cache = { LAUNCHER__OPERATION__OPERATION_REMOVE };

        log_info("Deleting the mirror %s to make room.", key);
        if (rename(path, doomed) >= 0)
                helper_remove(m->daemon->event, doomed);
        STRING_COPY(cache.cache, key);
        launcher_submit(m->launcher, &cache);
        return size;
}

/* One that is larger than @cap by itself goes first, since no others would do instead. */
static int64_t evict_berth(Manager *m, Stake stake, uint64_t cap) {
        LauncherRequest request = { LAUNCHER__OPERATION__OPERATION_REMOVE, .is_repeatable = true };
        int64_t size = -1;

        DB_FOREACH(row, m->db,
                   "SELECT agent_id, disk_bytes FROM berths WHERE NOT is_evicted AND stake = ? "
                   "ORDER BY disk_bytes > ? DESC, used",
                   DB_INT(stake), DB_INT(cap))
                if (!is_in_use(m, row_text(&row, 0))) {
                        STRING_COPY(request.agent_id, row_text(&row, 0));
                        size = (int64_t) row_int(&row, 1);
                        break;
                }
        if (size < 0 ||
            DB_WRITE(m->db, "UPDATE berths SET is_evicted = 1, disk_bytes = 0 WHERE agent_id = ?",
                     DB_TEXT(request.agent_id)) == 0)
                return -1;

        /* Were the mark lost, the agent's next turn would run in an empty workspace. */
        Eviction *eviction = new0(Eviction, 1);

        *eviction = (Eviction) { m, request };
        gate_hold(m->gate, release_eviction, eviction);
        return size;
}

static int64_t bytes_in_use(Manager *m) {
        DB_FOREACH(row, m->db,
                   "SELECT (SELECT total(disk_bytes) FROM berths) + (SELECT total(disk_bytes) FROM mirrors)")
                return (int64_t) row_int(&row, 0);
        return 0;
}

static int64_t bytes_evictable(Manager *m) {
        int64_t total = bytes_in_use(m);

        DB_FOREACH(row, m->db, "SELECT agent_id, disk_bytes, stake FROM berths")
                if (row_int(&row, 2) == STAKE_ONLY_COPY || is_in_use(m, row_text(&row, 0)))
                        total -= (int64_t) row_int(&row, 1);
        return total;
}

int berths_make_room(Manager *m, bool is_for_new_agent, Error *error) {
        const NodeConfig *config = &m->abilities.config;
        struct statvfs disk;

        if (fstatvfs(m->spool_directory, &disk) < 0 || disk.f_blocks == 0)
                return 0;

        /* How many each workspace takes is not known, so one goes at each refusal. */
        if (disk.f_files > 0 && disk.f_favail < INODES_MIN)
                return error_set(error, ERROR_STORAGE_FULL, "The node's disk has run out of inodes. %s",
                                 evict_berth(m, STAKE_SESSION, INT64_MAX) >= 0 ?
                                         "It is deleting its oldest workspace. Try again." :
                                         "Delete some files there.");

        uint64_t total = (uint64_t) disk.f_blocks * disk.f_frsize,
                 available = (uint64_t) disk.f_bavail * disk.f_frsize;
        uint64_t cap = config->disk_max ?: total / DEFAULT_SHARE_OF_DISK,
                 floor = node_config_keep_free(config, total);

        if (m->disk_bytes_at_most <= cap && available >= floor)
                return 0;

        m->disk_bytes_at_most = bytes_in_use(m);
        int64_t over_cap = (int64_t) m->disk_bytes_at_most - (int64_t) cap,
                under_floor = (int64_t) floor - (int64_t) available;

        if (over_cap <= 0 && under_floor <= 0)
                return 0;

        /* Deleting what cannot suffice would only destroy sessions. */
        int64_t evictable = bytes_evictable(m);
        bool can_reach_cap = over_cap <= evictable, can_reach_floor = under_floor <= evictable;

        while ((over_cap > 0 && can_reach_cap) || (under_floor > 0 && can_reach_floor)) {
                int64_t freed = evict_berth(m, STAKE_SESSION, cap);

                if (freed < 0)
                        freed = evict_mirror(m);
                if (freed < 0)
                        freed = evict_berth(m, STAKE_UNPUSHED_EDITS, cap);
                if (freed < 0)
                        break;
                over_cap -= freed;
                under_floor -= freed;
        }

        if (under_floor > 0)
                return error_set(error, ERROR_STORAGE_FULL,
                                 "The node has %" PRIu64 " MiB of disk free and keeps %" PRIu64
                                 " MiB (KeepFree=). Free some space there.",
                                 available / MIB, floor / MIB);
        if (over_cap > 0 && is_for_new_agent)
                return error_set(
                        error, ERROR_STORAGE_FULL,
                        "Agents at work, and edits that could not be collected, fill the node's %" PRIu64
                        " MiB for workspaces (DiskMax=). Wait for them, or raise it.",
                        cap / MIB);
        return 0;
}
