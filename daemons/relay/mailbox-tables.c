#include "relay/mailbox-tables.h"
#include "base/proto.h"

#define GARBAGE_ROWS_MAX 16384
#define GARBAGE_SIZE_MAX (16 * MIB)
/* What goes at once when there is more. */
#define GARBAGE_EXCESS_DIVISOR 16
#define ROWS_PER_SMALL_COMMIT 256
/* How far seq leaps when a backup is restored under a clock that is behind it, and so cannot tell how many
 * have been given out since. */
#define BLIND_LEAP (365 * USEC_PER_DAY)

typedef struct Garbage {
        uint64_t seq;
        uint32_t size;
        bool is_receipt, was_delivered;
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

        DB_WRITE(db_of(userdata), "REPLACE INTO hooks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 DB_INT(box->id), DB_TEXT(h->identity.machine), DB_INT(h->identity.kind),
                 DB_BLOB(BYTES(h->identity.verifier, h->identity.verifier_size)), DB_INT(h->created),
                 DB_INT(h->n_untold), DB_INT(n[POST_ACCEPTED]), DB_INT(n[POST_DUPLICATE]),
                 DB_INT(n[POST_RATE_LIMITED]), DB_INT(n[POST_MAILBOX_FULL]), DB_INT(n[POST_TOO_LARGE]),
                 DB_INT(n[POST_UNAUTHENTICATED]), DB_INT(h->n_expired));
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

static Garbage *garbage_of(const MailboxTables *t) {
        return (Garbage *) buffer_bytes(&t->garbage).data;
}

static size_t n_garbage(const MailboxTables *t) {
        return t->garbage.size / sizeof(Garbage);
}

/* The garbage is a binary heap, with the lowest seq first. */
static void garbage_push(MailboxTables *t, Garbage item) {
        size_t i = n_garbage(t);

        buffer_append(&t->garbage, BYTES(&item, sizeof(item)));
        t->garbage_size += item.size;
        for (Garbage *heap = garbage_of(t); i > 0 && heap[(i - 1) / 2].seq > item.seq; i = (i - 1) / 2)
                heap[i] = EXCHANGE(heap[(i - 1) / 2], item);
}

static Garbage garbage_pop(MailboxTables *t) {
        size_t n = n_garbage(t) - 1;
        Garbage *heap = garbage_of(t), oldest = EXCHANGE(heap[0], heap[n]);

        for (size_t i = 0, child; (child = 2 * i + 1) < n; i = child) {
                child += child + 1 < n && heap[child + 1].seq < heap[child].seq;
                if (heap[i].seq <= heap[child].seq)
                        break;
                heap[i] = EXCHANGE(heap[child], heap[i]);
        }

        t->garbage_size -= oldest.size;
        t->garbage.size -= sizeof(Garbage);
        if (n == 0)
                buffer_done(&t->garbage);
        return oldest;
}

static void drop_envelope(void *userdata, const Slot *slot) {
        garbage_push(userdata,
                     (Garbage) { slot->seq, slot->size, .was_delivered = slot->delivery_count > 0 });
}

static void drop_receipt(void *userdata, const Receipt *receipt) {
        garbage_push(userdata, (Garbage) { receipt->seq, .is_receipt = true });
}

static uint64_t read_seq(MailboxTables *t, Row *row, int column) {
        uint64_t seq = row_int_up_to(row, column, INT64_MAX / 2);

        t->mailboxes.last_seq = MAX(t->mailboxes.last_seq, seq);
        return seq;
}

static bool read_hook(Row *row, const char *id, Hook *ret) {
        Mailbox__CreateHookRequest request = MAILBOX__CREATE_HOOK_REQUEST__INIT;
        Error error;

        request.id = (char *) id;
        request.kind = (Mailbox__HookKind) row_int_up_to(row, 6, MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE);
        request.verifier = proto_field(row_bytes(row, 7));
        *ret = (Hook) { .created = row_int(row, 8),
                        .n_untold = row_int(row, 9),
                        .n_expired = row_int(row, 10 + N_POST_OUTCOMES) };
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

                mailboxes_add(&t->mailboxes, account, name, read_seq(t, &row, 0), id ? &hook : NULL)->acked =
                        row_int(&row, 3);
        }
}

static void load_envelopes(MailboxTables *t) {
        DB_FOREACH(row, t->db,
                   "SELECT account, name, seq, expires, length(payload), count FROM envelopes "
                   "LEFT JOIN mailboxes ON id = mailbox LEFT JOIN deliveries USING (seq) ORDER BY seq") {
                Mailbox *box = mailboxes_find(&t->mailboxes, row_text(&row, 0), row_text(&row, 1));
                Slot slot = { read_seq(t, &row, 2), row_int(&row, 3),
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
                Receipt receipt = { read_seq(t, &row, 2), row_int(&row, 3) };

                if (!proto_copy(&receipt.marks, sizeof(receipt.marks), proto_field(row_bytes(&row, 4))))
                        return database_set_damaged(t->db, "an idempotency key makes no sense");
                if (box)
                        mailbox_add_receipt(&t->mailboxes, box, &receipt);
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
        *t = (MailboxTables) { db };
        mailboxes_init(&t->mailboxes, &storage, t);

        load_mailboxes(t);
        load_envelopes(t);
        load_receipts(t);
        DB_FOREACH(row, db, "SELECT seq, is_backup FROM last_seq") {
                (void) read_seq(t, &row, 0);
                t->is_restored = row_int(&row, 1);
        }
        if (t->is_restored)
                t->mailboxes.last_seq =
                        now > t->mailboxes.last_seq ? now : t->mailboxes.last_seq + BLIND_LEAP;
}

void mailbox_tables_done(MailboxTables *t) {
        mailboxes_done(&t->mailboxes);
        buffer_done(&t->garbage);
}

static void collect(MailboxTables *t, size_t n) {
        for (size_t i = 0; i < n; i++) {
                Garbage garbage = garbage_pop(t);

                if (garbage.was_delivered)
                        DB_WRITE(t->db, "DELETE FROM deliveries WHERE seq = ?", DB_INT(garbage.seq));
                if (garbage.is_receipt)
                        DB_WRITE(t->db, "DELETE FROM receipts WHERE seq = ?", DB_INT(garbage.seq));
                else
                        DB_WRITE(t->db, "DELETE FROM envelopes WHERE seq = ?", DB_INT(garbage.seq));
        }

        /* For as long as the newest row is there, it tells the same. */
        if (n > 0 || EXCHANGE(t->is_restored, false))
                DB_WRITE(t->db, "UPDATE last_seq SET seq = ?, is_backup = 0", DB_INT(t->mailboxes.last_seq));
}

int mailbox_tables_commit(MailboxTables *t, Collection collection, usec_t now, Error *error) {
        collect(t, collection == COLLECT_ALL ? n_garbage(t) : 0);
        while (collection == COLLECT_EXCESS &&
               (n_garbage(t) > GARBAGE_ROWS_MAX || t->garbage_size > GARBAGE_SIZE_MAX))
                collect(t, n_garbage(t) / GARBAGE_EXCESS_DIVISOR + 1);

        int r = database_commit(t->db, error);
        if (r < 0)
                mailbox_tables_load(t, t->db, now);
        return r;
}

bool mailbox_tables_free_space(MailboxTables *t, usec_t now) {
        size_t before = n_garbage(t);
        Error error;

        /* Wiping a large payload would take as much room in the log. */
        (void) sqlite3_exec(database_handle(t->db), "PRAGMA secure_delete = FAST", NULL, NULL, NULL);
        for (size_t n = ROWS_PER_SMALL_COMMIT; n > 0 && n_garbage(t) > 0;) {
                collect(t, MIN(n_garbage(t), n));
                if (mailbox_tables_commit(t, COLLECT_NONE, now, &error) < 0)
                        n /= 4;
        }
        (void) sqlite3_exec(database_handle(t->db), "PRAGMA secure_delete = ON", NULL, NULL, NULL);
        return n_garbage(t) < before;
}
