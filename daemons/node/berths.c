#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "node/berths.h"
#include "node/helper.h"

#define DEFAULT_SHARE_OF_DISK 4
#define DEFAULT_KEEP_FREE (UINT64_C(1024) * MIB)

bool berth_load(Manager *m, const char *agent_id, Berth *ret) {
        *ret = (Berth){};
        STRING_COPY(ret->agent_id, agent_id);

        DB_FOREACH(row, m->db,
                   "SELECT has_checkout, is_shared, returns_edits, mirror, commit_id, name, push_url, "
                   "is_evicted"
                   "  FROM berths WHERE agent_id = ?",
                   DB_TEXT(agent_id)) {
                ret->has_checkout = row_int(&row, 0);
                ret->is_shared = row_int(&row, 1);
                ret->returns_edits = row_int(&row, 2);
                STRING_COPY(ret->mirror, row_text(&row, 3));
                STRING_COPY(ret->commit, row_text(&row, 4));
                STRING_COPY(ret->name, row_text(&row, 5));
                STRING_COPY(ret->push_url, row_text(&row, 6));
                ret->is_evicted = row_int(&row, 7);
                return true;
        }
        return false;
}

void berth_save(Manager *m, const Berth *b) {
        DB_WRITE(m->db, "INSERT OR IGNORE INTO berths VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0, ?)",
                 DB_TEXT(b->agent_id), DB_INT(b->has_checkout), DB_INT(b->is_shared),
                 DB_INT(b->returns_edits), DB_TEXT(b->mirror), DB_TEXT(b->commit), DB_TEXT(b->name),
                 DB_TEXT(b->push_url), DB_INT(steady_now()));
}

void berth_delete(Manager *m, const char *agent_id) {
        DB_WRITE(m->db, "DELETE FROM berths WHERE agent_id = ?", DB_TEXT(agent_id));
}

void berth_note_outcome(Manager *m, const char *agent_id, const Worker__Outcome *outcome) {
        DB_WRITE(m->db,
                 "UPDATE berths SET disk_bytes = ?, has_unpushed_edits = ?, used = ? WHERE agent_id = ?",
                 DB_INT(MIN(outcome->disk_bytes, UINT64_C(1) << 48)),
                 DB_INT(outcome->edits && !outcome->edits->pushed), DB_INT(steady_now()), DB_TEXT(agent_id));
}

char *mirror_path(const Manager *m, const char *key) {
        return xasprintf("%s/mirrors/%s", m->daemon->state_directory, key);
}

void mirror_note_size(Manager *m, const char *key, uint64_t disk_bytes) {
        DB_WRITE(m->db, "REPLACE INTO mirrors VALUES (?, ?, ?)", DB_TEXT(key), DB_INT(disk_bytes),
                 DB_INT(steady_now()));
}

static bool is_in_use(const Manager *m, const char *agent_id) {
        const Turn *turn;

        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                if (streq(turn->entry.agent_id, agent_id))
                        return true;
        return false;
}

/* Each returns the bytes that it is about to free, or -1 if there is nothing left to evict. */

static int64_t evict_mirror(Manager *m, const char *for_agent_id) {
        char key[RANDOM_ID_SIZE] = "";
        int64_t size = -1;
        const Turn *turn;

        /* A turn that is being prepared has no berth yet to name its mirror. */
        TAILQ_FOREACH(turn, &m->ledger.turns, link)
                if (turn->entry.state == ENTRY_PREPARING && !streq(turn->entry.agent_id, for_agent_id))
                        return -1;

        DB_FOREACH(row, m->db,
                   "SELECT key, disk_bytes FROM mirrors WHERE key NOT IN (SELECT mirror FROM berths WHERE "
                   "NOT is_evicted)"
                   "  ORDER BY used LIMIT 1") {
                STRING_COPY(key, row_text(&row, 0));
                size = (int64_t) row_int(&row, 1);
        }
        if (size < 0)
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
        DB_WRITE(m->db, "DELETE FROM mirrors WHERE key = ?", DB_TEXT(key));
        return size;
}

static int64_t evict_berth(Manager *m, bool has_unpushed_edits) {
        LauncherRequest request = { LAUNCHER__OPERATION__OPERATION_REMOVE };
        int64_t size = -1;

        DB_FOREACH(row, m->db,
                   "SELECT agent_id, disk_bytes FROM berths WHERE NOT is_evicted AND has_unpushed_edits = ? "
                   "ORDER BY used",
                   DB_INT(has_unpushed_edits))
                if (!is_in_use(m, row_text(&row, 0))) {
                        STRING_COPY(request.agent_id, row_text(&row, 0));
                        size = (int64_t) row_int(&row, 1);
                        break;
                }
        if (size < 0)
                return -1;

        log_agent(request.agent_id, "Deleting the workspace to make room.");
        DB_WRITE(m->db, "UPDATE berths SET is_evicted = 1, disk_bytes = 0 WHERE agent_id = ?",
                 DB_TEXT(request.agent_id));
        launcher_submit(m->launcher, &request);
        return size;
}

static int64_t bytes_in_use(Manager *m) {
        DB_FOREACH(row, m->db,
                   "SELECT (SELECT total(disk_bytes) FROM berths) + (SELECT total(disk_bytes) FROM mirrors)")
                return (int64_t) row_int(&row, 0);
        return 0;
}

int berths_make_room(Manager *m, const char *for_agent_id, Error *error) {
        const NodeConfig *config = &m->abilities.config;
        struct statvfs disk;

        if (fstatvfs(m->spool_directory, &disk) < 0 || disk.f_blocks == 0)
                return 0;

        uint64_t total = (uint64_t) disk.f_blocks * disk.f_frsize,
                 available = (uint64_t) disk.f_bavail * disk.f_frsize;
        uint64_t cap = config->disk_max ?: total / DEFAULT_SHARE_OF_DISK,
                 floor = config->keep_free ?: MIN(DEFAULT_KEEP_FREE, total / 20);
        int64_t over_cap = bytes_in_use(m) - (int64_t) cap,
                under_floor = (int64_t) floor - (int64_t) available;

        /* Deleting what cannot reach the floor would only destroy sessions. */
        bool is_hopeless = under_floor > over_cap + (int64_t) cap;

        while (over_cap > 0 || (under_floor > 0 && !is_hopeless)) {
                int64_t freed = evict_berth(m, false);

                if (freed < 0)
                        freed = evict_mirror(m, for_agent_id);
                if (freed < 0)
                        freed = evict_berth(m, true);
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
        if (over_cap > 0)
                return error_set(error, ERROR_STORAGE_FULL,
                                 "Agents at work fill the node's %" PRIu64
                                 " MiB for workspaces (DiskMax=). Wait for them, or raise it.",
                                 cap / MIB);
        return 0;
}
