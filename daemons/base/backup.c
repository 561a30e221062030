#include <fcntl.h>

#include "base/backup.h"

struct Backup {
        char *directory, *path;
        sqlite3 *handle;
        sqlite3_backup *copy;
};

static void delete_copy(const Backup *b) {
        _cleanup_free_ char *log = xasprintf("%s-wal", b->path);

        (void) unlink(b->path);
        (void) unlink(log);
}

Backup *backup_new(const char *directory) {
        Backup *b = new0(Backup, 1);

        *b = (Backup) { xstrdup(directory), xasprintf("%s/backup.tmp", directory) };
        delete_copy(b);
        return b;
}

Backup *backup_free(Backup *b) {
        if (!b)
                return NULL;

        (void) sqlite3_backup_finish(b->copy);
        (void) sqlite3_close(b->handle);
        delete_copy(b);
        free(b->directory);
        free(b->path);
        return mfree(b);
}

/* Whoever takes the copy syncs their own, so nothing here waits for the disk. */
static int start_copy(Backup *b, Database *source) {
        static const char pragmas[] =
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF";

        int result = sqlite3_open(b->path, &b->handle);
        if (result == SQLITE_OK)
                result = sqlite3_exec(b->handle, pragmas, NULL, NULL, NULL);
        if (result == SQLITE_OK)
                b->copy = sqlite3_backup_init(b->handle, "main", database_handle(source), "main");
        return result ?: b->copy ? SQLITE_OK : SQLITE_ERROR;
}

static int finish_copy(Backup *b, const char *last_words) {
        int result = sqlite3_backup_finish(TAKE_PTR(b->copy));
        if (result == SQLITE_OK)
                result = sqlite3_exec(b->handle, last_words, NULL, NULL, NULL);
        return result ?: sqlite3_wal_checkpoint(b->handle, "main");
}

int backup_step(Backup *b, Database *source, int n_pages, const char *last_words, Error *error) {
        int result =
                (b->handle ? SQLITE_OK : start_copy(b, source)) ?: sqlite3_backup_step(b->copy, n_pages);

        if (result == SQLITE_OK || result == SQLITE_BUSY)
                return 0;
        if (result == SQLITE_DONE)
                result = finish_copy(b, last_words);

        if (result == SQLITE_FULL)
                return error_set(error, ERROR_STORAGE_FULL,
                                 "%s has no room for a copy of its database. Free some space there.",
                                 b->directory);
        if (result != SQLITE_OK)
                return error_set(error, ERROR_INTERNAL, "Cannot copy the database to %s: %s.", b->path,
                                 sqlite3_errstr(result));
        return 1;
}

int backup_reply(const Backup *b, sd_bus_message *call, const char *const *names) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Error error;

        int r = sd_bus_message_new_method_return(call, &reply);
        if (r >= 0)
                r = sd_bus_message_open_container(reply, 'a', "(sh)");

        for (const char *const *name = names; *name && r >= 0; name++) {
                _cleanup_free_ char *other = xasprintf("%s/%s", b->directory, *name);
                _cleanup_close_ int fd =
                        errno_result(open(name == names ? b->path : other, O_RDONLY | O_CLOEXEC));

                if (fd != -ENOENT || name == names)
                        r = fd < 0 ? fd : sd_bus_message_append(reply, "(sh)", *name, fd);
        }

        if (r >= 0 && (r = sd_bus_message_close_container(reply)) >= 0 &&
            (r = sd_bus_message_send(reply)) >= 0)
                return 1;
        (void) error_set_errno(&error, r, "Cannot hand over the files of %s: %m", b->directory);
        return bus_reply_error(call, &error);
}
