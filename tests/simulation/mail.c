/* The relay's mailboxes, with their service and tables. It stands in for the store's thread, and for HTTP.
 */

#include "mail.h"
#include "base/proto.h"
#include "relay/mailbox-service.h"
#include "relay/mailbox-tables.h"

typedef struct Posting {
        char item;
        void (*on_accepted)(char item);
        Mailbox__Envelope envelope;
        MailboxJob job;
} Posting;

static Database *db;
static MailboxTables tables;

int mail_start(Manager *m, Error *error) {
        static const char *const migrations[] = {
                "CREATE TABLE machines (account, name);"
                "INSERT INTO machines VALUES ('default', 'hub0'), ('default', 'hub1');" MAILBOX_SCHEMA,
                MAILBOX_EXPIRY_SCHEMA,
                NULL,
        };

        if (database_open("relay/relay.db", migrations, &db, error) < 0)
                return -EIO;

        mailbox_tables_load(&tables, db, clock_now(CLOCK_REALTIME));
        m->mail = mail_service_new(m);
        return 0;
}

void mail_stop(Manager *m) {
        m->mail = mail_service_free(m->mail);
        mailbox_tables_done(&tables);
        tables = (MailboxTables) {};
        db = database_free(db);
}

int mail_run(MailboxJob *job, Error *error) {
        usec_t now = clock_now(CLOCK_REALTIME);
        int r = mailboxes_serve(&tables.mailboxes, job, now, error);

        if (mailbox_tables_commit(&tables, COLLECT_EXCESS, now, error) >= 0)
                return r;
        if (error->code != ERROR_STORAGE_FULL)
                host_give_up(error);
        return -EIO;
}

void store_visit_hooks(const Store *store, HookVisitor visit, void *userdata) {
        mailboxes_visit_hooks(&tables.mailboxes, visit, userdata);
}

MailboxTotals store_mailbox_totals(Store *store) {
        return tables.mailboxes.totals;
}

bool mail_is_empty(void) {
        return world.relay->is_running && tables.mailboxes.totals.n_envelopes == 0;
}

static void on_stored(const StoreJob *job, const Error *error) {
        _cleanup_free_ Posting *p = job->userdata;
        _cleanup_proto_ Mailbox__AppendResponse *response = p->job.response;

        if (error || !host_is_live(world.relay))
                return;

        tally(response->duplicate ? "post: repeated" : "post: accepted");
        mail_wake(world.relay->manager, p->job.account, hook_mailbox_name(p->job.hook_id).text,
                  response->seq);
        p->on_accepted(p->item);
}

void mail_post(const char *hook_id, char item, void (*on_accepted)(char item)) {
        Posting *p = new0(Posting, 1);
        Error error;

        *p = (Posting) { item,
                         on_accepted,
                         MAILBOX__ENVELOPE__INIT,
                         { MAILBOX_POST, "default", "hub0", &p->envelope,
                           .delivery = sha256(BYTES(&item, 1)) } };
        p->envelope.payload = proto_field(BYTES(&p->item, 1));
        STRING_COPY(p->job.hook_id, hook_id);
        (void) mail_submit(world.relay->manager, &p->job, on_stored, p, &error);
}
