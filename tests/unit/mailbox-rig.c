#include "mailbox-rig.h"
#include "base/proto.h"

void mailbox_rig_init(MailboxRig *rig) {
        static const char *const migrations[] = {
                "CREATE TABLE machines (account, name);"
                "INSERT INTO machines VALUES ('a', 'x'), ('a', 'y'), ('b', 'x'), ('b', 'y')",
                MAILBOX_SCHEMA,
                MAILBOX_EXPIRY_SCHEMA,
                NULL,
        };
        Error error;

        *rig = (MailboxRig) { .now = 20000 * USEC_PER_DAY };
        if (database_open(":memory:", migrations, &rig->db, &error) < 0)
                abort();
        mailbox_rig_restart(rig);
}

void mailbox_rig_done(MailboxRig *rig) {
        proto_free(rig->job.response);
        mailbox_tables_done(&rig->tables);
        database_free(rig->db);
}

ErrorCode mailbox_rig_serve(MailboxRig *rig, const char *caller, MailboxJob job) {
        Error error;

        proto_free(rig->job.response);
        rig->job = job;
        rig->job.account[0] = caller[0];
        rig->job.machine[0] = caller[1];
        return mailboxes_serve(&rig->tables.mailboxes, &rig->job, rig->now, &error) < 0 ? error.code :
                                                                                          ERROR_NONE;
}

void mailbox_rig_commit(MailboxRig *rig, Collection collection) {
        Error error;

        if (mailbox_tables_commit(&rig->tables, collection, rig->now, &error) < 0)
                abort();
}

void mailbox_rig_restart(MailboxRig *rig) {
        database_rollback(rig->db);
        mailbox_tables_load(&rig->tables, rig->db, rig->now);
}

uint64_t mailbox_rig_count(MailboxRig *rig, const char *sql) {
        DB_FOREACH(row, rig->db, sql)
                return row_int(&row, 0);
        abort();
}
