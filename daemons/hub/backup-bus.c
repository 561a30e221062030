/* The method Backup. The copy advances after each commit, so the hub never stops serving. */

#include "base/backup.h"
#include "base/log.h"
#include "hub/bus.h"

#define PAGES_PER_STEP 256

/* Whoever restores the copy cannot know what has run, or been delivered, since. */
static const char last_words[] = "UPDATE turns SET is_suspect = 1 WHERE state IN (0, 1);"
                                 "UPDATE completions SET was_leased = 1; UPDATE events SET was_leased = 1;"
                                 "UPDATE schedules SET is_restored = 1; UPDATE hooks SET is_restored = 1";

typedef struct BackupCall {
        Manager *manager;
        sd_bus_message *call;
        Backup *backup;
} BackupCall;

static void advance(void *payload, const Error *failure) {
        BackupCall *b = payload;
        Manager *m = b->manager;
        Error error;

        int r = failure ? -EIO : backup_step(b->backup, m->db, PAGES_PER_STEP, last_words, &error);
        if (r == 0)
                return gate_hold(m->gate, advance, b);

        if (r < 0)
                (void) bus_reply_error(b->call, failure ?: &error);
        else {
                log_info("Handed out a backup.");
                (void) backup_reply(b->backup, b->call,
                                    (const char *[]) { "hub.db", "identity", "tunnels", NULL });
        }

        m->is_backing_up = false;
        backup_free(b->backup);
        sd_bus_message_unref(b->call);
        free(b);
}

int backup_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Manager *m = userdata;
        Error error;

        if (member_require_joined(&m->member, &error) < 0)
                return bus_reply_error(call, &error);
        if (EXCHANGE(m->is_backing_up, true))
                return bus_refuse(call, ERROR_ALREADY_EXISTS, "Another backup is under way. Wait for it.");

        BackupCall *b = new0(BackupCall, 1);

        *b = (BackupCall) { m, sd_bus_message_ref(call), backup_new(m->daemon->state_directory) };
        gate_hold(m->gate, advance, b);
        return 1;
}
