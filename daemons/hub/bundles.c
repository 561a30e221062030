#include "hub/bundles.h"
#include "hub/bus.h"

#define PIECE_SIZE_MAX (4 * MIB)
#define BUNDLES_PER_REPOSITORY_MAX 10000
/* From its last spawn, and for as long as an agent of it is kept. */
#define REPOSITORY_RETENTION (7 * USEC_PER_DAY)

static int refuse_id(sd_bus_message *call) {
        return bus_refuse(call, ERROR_INVALID_ARGUMENT, "A repository's id and a tip are full commit ids.");
}

static void delete_unused(Database *db, usec_t now) {
        DB_WRITE(db,
                 "DELETE FROM bundles WHERE CASE WHEN position IS NULL THEN used < ?1 ELSE"
                 "  local_id IN (SELECT local_id FROM bundles GROUP BY local_id HAVING max(used) < ?2) AND"
                 "  NOT EXISTS (SELECT 1 FROM agents WHERE instr(constraints, local_id)) END",
                 DB_INT(now - USEC_PER_DAY), DB_INT(now - REPOSITORY_RETENTION));
}

int bundles_method_list(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Manager *m = userdata;
        const char *local_id;

        int r = sd_bus_message_read(call, "s", &local_id);
        if (r < 0)
                return r;
        if (!commit_is_valid(local_id))
                return refuse_id(call);

        /* The caller is about to build on them. */
        DB_WRITE(m->db, "UPDATE bundles SET used = ? WHERE local_id = ? AND position = 1",
                 DB_INT(steady_now()), DB_TEXT(local_id));
        delete_unused(m->db, steady_now());

        _cleanup_strv_ char **tips = store_writes.load_tips(m->db, local_id);
        if ((r = sd_bus_message_new_method_return(call, &reply)) < 0 ||
            (r = sd_bus_message_append_strv(reply, tips)) < 0)
                return r;
        return manager_reply(m, call, TAKE_PTR(reply));
}

/* Two callers may send the same tip at once, in different bytes. So each has an upload of its own. */
static int append(Database *db, const char *uploader, const char *local_id, const char *tip, uint64_t offset,
                  Bytes data, bool is_last, Error *error) {
        Value repository = DB_TEXT(local_id);
        uint64_t id = 0, size = 0, n_bundles = 0;

        DB_FOREACH(row, db,
                   "SELECT count(*), max(tip = ?) FROM bundles WHERE local_id = ? AND position NOT NULL",
                   DB_TEXT(tip), repository) {
                if (row_int(&row, 1))
                        return 0;
                n_bundles = row_int(&row, 0);
        }
        if (n_bundles >= BUNDLES_PER_REPOSITORY_MAX || data.size > PIECE_SIZE_MAX ||
            offset > BUNDLE_SIZE_MAX - data.size)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A repository is sent in at most %d bundles of 2 GiB. Push it, and give "
                                 "its URL instead.",
                                 BUNDLES_PER_REPOSITORY_MAX);

        if (offset == 0) {
                DB_WRITE(db, "DELETE FROM bundles WHERE uploader = ? AND position IS NULL",
                         DB_TEXT(uploader));
                DB_WRITE(db, "INSERT INTO bundles VALUES (NULL, ?, ?, ?, 0, NULL, ?)", repository,
                         DB_TEXT(tip), DB_TEXT(uploader), DB_INT(steady_now()));
        }
        DB_FOREACH(row, db, "SELECT id, size FROM bundles WHERE local_id = ? AND tip = ? AND uploader = ?",
                   repository, DB_TEXT(tip), DB_TEXT(uploader)) {
                id = row_int(&row, 0);
                size = row_int(&row, 1);
        }
        if (offset > 0 && (id == 0 || offset != size))
                return error_set(error, ERROR_STREAM_ERROR,
                                 "The upload of the repository was interrupted. Try again.");

        if (data.size > 0)
                DB_WRITE(db, "INSERT INTO bundle_pieces VALUES (?, ?, ?)", DB_INT(id), DB_INT(offset),
                         DB_BLOB(data));
        DB_WRITE(db, "UPDATE bundles SET size = ?, position = nullif(?, 0) WHERE id = ?",
                 DB_INT(offset + data.size), DB_INT(is_last ? n_bundles + 1 : 0), DB_INT(id));
        return 0;
}

int bundles_method_append(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        const char *local_id, *tip;
        Manager *m = userdata;
        uint64_t offset;
        Client *client;
        int is_last, r;
        Error error;
        Bytes data;

        if ((r = sd_bus_message_read(call, "sst", &local_id, &tip, &offset)) < 0 ||
            (r = sd_bus_message_read_array(call, 'y', (const void **) &data.data, &data.size)) < 0 ||
            (r = sd_bus_message_read(call, "b", &is_last)) < 0)
                return r;
        if (!commit_is_valid(local_id) || !commit_is_valid(tip))
                return refuse_id(call);

        if (caller_of(m, call, &client, &error) < 0 ||
            append(m->db, client->id, local_id, tip, offset, data, is_last, &error) < 0)
                return bus_reply_error(call, &error);
        return manager_reply_values(m, call, "");
}
