/* The method Backup. The store's thread makes the copy. */

#include "base/backup.h"
#include "base/log.h"
#include "relay/manager.h"

static void on_copied(const StoreJob *job, const Error *error) {
        Manager *m = job->userdata;
        _cleanup_message_ sd_bus_message *call = TAKE_PTR(m->backup_call);

        if (error)
                (void) bus_reply_error(call, error);
        else {
                log_info("Handed out a backup.");
                (void) backup_reply(job->backup, call,
                                    (const char *[]) { "relay.db", "tls.key", "tls.crt", NULL });
        }
        backup_free(job->backup);
}

int backup_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        Error error;

        if (m->backup_call)
                return bus_refuse(call, ERROR_ALREADY_EXISTS, "Another backup is under way. Wait for it.");

        StoreJob job = { STORE_BACKUP, .backup = backup_new(m->daemon->state_directory),
                         .on_done = on_copied, .userdata = m };

        m->backup_call = sd_bus_message_ref(call);
        if (store_submit(m->store, &job, &error) < 0)
                on_copied(&job, &error);
        return 1;
}
