#include "relay/mailbox-tables.h"
#include "base/proto.h"

#define ROWS_PER_SMALL_COMMIT 4
/* How far seq leaps when a backup is restored under a clock that is behind it, and so cannot tell how many
 * have been given out since. */
#define BLIND_LEAP (365 * USEC_PER_DAY)

typedef struct Garbage {
        const char *sql;
        uint64_t seq;
} Garbage;

static Database *db_of(void *userdata) {
        return ((MailboxTables *) userdata)->db;
}

static bool is_member(void *userdata, const char *account, const char *machine) {
        DB_FOREACH(row, db_of(userdata),
                   "SELECT 1 FROM machines WHERE account = ?1 AND (name = ?2 OR ?2 = '')", DB_TEXT(account),
                   DB_TEXT(machine))
                return true;
        return false;
}

static Mailbox__Envelope *get_envelope(void *userdata, uint64_t seq) {
        DB_FOREACH(row, db_of(userdata),
                   "SELECT received, expires, sender, dropped_before, content_type, event, delivery_id, "
                   "payload "
                   "FROM envelopes WHERE seq = ?",
                   DB_INT(seq)) {
                Mailbox__Envelope *e = new0(Mailbox__Envelope, 1);
                Bytes payload = row_bytes(&row, 7);

                mailbox__envelope__init(e);
                e->seq = seq;
                e->received_unix_usec = row_int(&row, 0);
                e->expires_unix_usec = row_int(&row, 1);
                e->sender = xstrdup(row_text(&row, 2));
                e->dropped_before = row_int(&row, 3);
                e->content_type = xstrdup(row_text(&row, 4));
                e->event = xstrdup(row_text(&row, 5));
                e->delivery_id = xstrdup(row_text(&row, 6));
                e->payload.len = payload.size;
                e->payload.data = memcpy(must(malloc(payload.size + 1)), payload.data, payload.size);
                return e;
        }
        return NULL;
}

static void put_mailbox(void *userdata, const Mailbox *box) {
        DB_WRITE(db_of(userdata), "REPLACE INTO mailboxes VALUES (?, ?, ?, ?)", DB_INT(box->id),
                 DB_TEXT(box->pool->account), DB_TEXT(box->name), DB_INT(box->acked));
}

static void put_hook(void *userdata, const Mailbox *box) {
        const Hook *h = box->hook;
        const uint64_t *n = h->tally.n;

        DB_WRITE(db_of(userdata), "REPLACE INTO hooks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 DB_INT(box->id), DB_TEXT(h->identity.machine), DB_INT(h->identity.kind),
                 DB_BLOB(BYTES(h->identity.verifier, h->identity.verifier_size)), DB_INT(h->created),
                 DB_INT(h->n_untold), DB_INT(n[POST_ACCEPTED]), DB_INT(n[POST_DUPLICATE]),
                 DB_INT(n[POST_RATE_LIMITED]), DB_INT(n[POST_MAILBOX_FULL]), DB_INT(n[POST_TOO_LARGE]),
                 DB_INT(n[POST_UNAUTHENTICATED]));
}

static void put_envelope(void *userdata, const Mailbox *box, const Mailbox__Envelope *e) {
        DB_WRITE(db_of(userdata), "INSERT INTO envelopes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 DB_INT(e->seq), DB_INT(box->id), DB_INT(e->received_unix_usec),
                 DB_INT(e->expires_unix_usec), DB_TEXT(e->sender), DB_INT(e->dropped_before),
                 DB_TEXT(e->content_type), DB_TEXT(e->event), DB_TEXT(e->delivery_id),
                 DB_BLOB(proto_bytes(e->payload)));
}

static void put_delivery_count(void *userdata, const Slot *slot) {
        DB_WRITE(db_of(userdata), "REPLACE INTO deliveries VALUES (?, ?)", DB_INT(slot->seq),
                 DB_INT(slot->delivery_count));
}

static void put_receipt(void *userdata, const Mailbox *box, const Receipt *r) {
        DB_WRITE(db_of(userdata), "INSERT INTO receipts VALUES (?, ?, ?, ?)", DB_INT(r->seq),
                 DB_INT(box->id), DB_INT(r->expires), DB_BLOB(BYTES(&r->marks, sizeof(r->marks))));
}

static void drop_mailbox(void *userdata, const Mailbox *box) {
        DB_WRITE(db_of(userdata), "DELETE FROM mailboxes WHERE id = ?", DB_INT(box->id));
        if (box->hook)
                DB_WRITE(db_of(userdata), "DELETE FROM hooks WHERE mailbox = ?", DB_INT(box->id));
}

static void discard(MailboxTables *t, const char *sql, uint64_t seq) {
        Garbage garbage = { sql, seq };

        buffer_append(&t->garbage, BYTES(&garbage, sizeof(garbage)));
}

/* The count goes first, since only its envelope leads to it. */
static void drop_envelope(void *userdata, const Slot *slot) {
        if (slot->delivery_count > 0)
                discard(userdata, "DELETE FROM deliveries WHERE seq = ?", slot->seq);
        discard(userdata, "DELETE FROM envelopes WHERE seq = ?", slot->seq);
}

static void drop_receipt(void *userdata, const Receipt *receipt) {
        discard(userdata, "DELETE FROM receipts WHERE seq = ?", receipt->seq);
}

static bool read_hook(Row *row, const char *id, Hook *ret) {
        Mailbox__CreateHookRequest request = MAILBOX__CREATE_HOOK_REQUEST__INIT;
        Error error;

        request.id = (char *) id;
        request.kind = (Mailbox__HookKind) row_int_up_to(row, 6, MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB);
        request.verifier = proto_field(row_bytes(row, 7));
        *ret = (Hook){ .created = row_int(row, 8), .n_untold = row_int(row, 9) };
        for (int i = 0; i < N_POST_OUTCOMES; i++)
                ret->tally.n[i] = row_int(row, 10 + i);
        return hook_identity_make(row_text(row, 1), row_text(row, 5), &request, &ret->identity, &error) >= 0;
}

static void load_mailboxes(MailboxTables *t) {
        DB_FOREACH(row, t->db, "SELECT * FROM mailboxes LEFT JOIN hooks ON mailbox = id ORDER BY id") {
                const char *account = row_text(&row, 1), *name = row_text(&row, 2),
                           *id = startswith(name, HOOK_MAILBOX_PREFIX);
                Hook hook;

                if (!name_is_valid(account) || mailboxes_find(&t->mailboxes, account, name) ||
                    !(id ? read_hook(&row, id, &hook) && !index_find(&t->mailboxes.hooks_by_id, id, 0) :
                           name_is_valid(name)))
                        return database_set_damaged(t->db, "a mailbox or hook makes no sense");

                mailboxes_add(&t->mailboxes, account, name, row_int(&row, 0), id ? &hook : NULL)->acked =
                        row_int(&row, 3);
        }
}

static void load_envelopes(MailboxTables *t) {
        DB_FOREACH(row, t->db,
                   "SELECT account, name, seq, expires, length(payload), count FROM envelopes "
                   "LEFT JOIN mailboxes ON id = mailbox LEFT JOIN deliveries USING (seq) ORDER BY seq") {
                Mailbox *box = mailboxes_find(&t->mailboxes, row_text(&row, 0), row_text(&row, 1));
                Slot slot = { row_int_up_to(&row, 2, t->stored_seq), row_int(&row, 3),
                              (uint32_t) row_int_up_to(&row, 4, PAYLOAD_SIZE_MAX),
                              (uint32_t) row_int_up_to(&row, 5, UINT32_MAX) };

                if (box && slot.seq > box->acked)
                        mailbox_add_slot(&t->mailboxes, box, &slot);
                else
                        drop_envelope(t, &slot);
        }
}

static void load_receipts(MailboxTables *t) {
        DB_FOREACH(row, t->db,
                   "SELECT account, name, seq, expires, marks FROM receipts "
                   "LEFT JOIN mailboxes ON id = mailbox ORDER BY seq") {
                Mailbox *box = mailboxes_find(&t->mailboxes, row_text(&row, 0), row_text(&row, 1));
                Receipt receipt = { row_int_up_to(&row, 2, t->stored_seq), row_int(&row, 3) };

                if (!proto_copy(&receipt.marks, sizeof(receipt.marks), proto_field(row_bytes(&row, 4))))
                        return database_set_damaged(t->db, "an idempotency key makes no sense");
                if (box)
                        mailbox_add_receipt(box, &receipt);
                else
                        drop_receipt(t, &receipt);
        }
}

void mailbox_tables_load(MailboxTables *t, Database *db, usec_t now) {
        static const MailboxStorage storage = {
                is_member,          get_envelope, put_mailbox,  put_hook,      put_envelope,
                put_delivery_count, put_receipt,  drop_mailbox, drop_envelope, drop_receipt,
        };

        mailbox_tables_done(t);
        *t = (MailboxTables){ db };
        mailboxes_init(&t->mailboxes, &storage, t);

        DB_FOREACH(row, db, "SELECT seq, is_backup FROM last_seq") {
                t->mailboxes.last_seq = t->stored_seq = row_int_up_to(&row, 0, INT64_MAX / 2);
                if (row_int(&row, 1))
                        t->mailboxes.last_seq = now > t->stored_seq ? now : t->stored_seq + BLIND_LEAP;
        }
        load_mailboxes(t);
        load_envelopes(t);
        load_receipts(t);
}

void mailbox_tables_done(MailboxTables *t) {
        mailboxes_done(&t->mailboxes);
        buffer_done(&t->garbage);
}

int mailbox_tables_commit(MailboxTables *t, size_t n_garbage, usec_t now, Error *error) {
        for (; n_garbage > 0 && t->garbage.size > 0; n_garbage--) {
                const Garbage *garbage = (const Garbage *) buffer_bytes(&t->garbage).data;

                DB_WRITE(t->db, garbage->sql, DB_INT(garbage->seq));
                buffer_consume(&t->garbage, sizeof(Garbage));
        }
        if (t->stored_seq != t->mailboxes.last_seq) {
                t->stored_seq = t->mailboxes.last_seq;
                DB_WRITE(t->db, "UPDATE last_seq SET seq = ?, is_backup = 0", DB_INT(t->stored_seq));
        }

        int r = database_commit(t->db, error);
        if (r < 0)
                mailbox_tables_load(t, t->db, now);
        return r;
}

void mailbox_tables_free_space(MailboxTables *t, usec_t now) {
        Error error;

        while (t->garbage.size > 0 && mailbox_tables_commit(t, ROWS_PER_SMALL_COMMIT, now, &error) >= 0)
                ;
}
