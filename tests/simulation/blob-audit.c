#include <inttypes.h>

#include "base/text.h"
#include "blob-audit.h"

typedef struct Books {
        Knowledge objects[OBJECTS_MAX];
        unsigned n_begun, n_open;
} Books;

Object objects[OBJECTS_MAX];
const char *const account_names[ACCOUNTS_MAX] = { "default", "other" };
BlobConfig blob_config;
static Books accounts[ACCOUNTS_MAX];

void blob_audit_reset(void) {
        memset(accounts, 0, sizeof(accounts));
        blob_config = (BlobConfig) {
                .size_max = OBJECT_SIZE_MAX,
                .quota = one_in(2) ? MIB : OBJECT_SIZE_MAX + roll(OBJECT_SIZE_MAX),
                .retention = one_in(3) ? USEC_PER_SEC + roll(30 * USEC_PER_SEC) : 7 * USEC_PER_DAY,
                .stall_timeout = 8 * USEC_PER_SEC,
        };

        for (Object *o = objects; o < objects + OBJECTS_MAX; o++) {
                o->size = o == objects && one_in(8) ? 0 : 8 + roll(OBJECT_SIZE_MAX - 7);
                random_bytes(o->data, o->size);

                Key hash = sha256(BYTES(o->data, o->size));

                hex_encode(KEY_BYTES(hash), o->name);
        }
}

static bool may_drop(const Errand *e) {
        return e->kind == ERRAND_DELETE || (e->is_corrupt && e->end == objects[e->object].size);
}

static bool was_idle(const Traffic *before, const Traffic *now, unsigned n_own) {
        return before->n_open + before->n_doubtful == 0 && now->n_begun == before->n_begun + n_own;
}

static void traffic_add(Traffic *t) {
        t->n_begun++;
        t->n_open++;
}

static void traffic_remove(Traffic *t, const Error *error) {
        t->n_open--;
        t->n_doubtful += error != NULL;
}

void errand_begin(Errand *e) {
        Books *books = &accounts[e->account];
        Knowledge *k = &books->objects[e->object];
        bool is_relay_idle = !relay_has_transfers(account_names[e->account]);

        for (Knowledge *each = books->objects; is_relay_idle && each < books->objects + OBJECTS_MAX; each++)
                each->puts.n_doubtful = each->drops.n_doubtful = 0;

        memcpy(e->before, books->objects, sizeof(e->before));
        e->was_quiet = books->n_open++ == 0 && is_relay_idle;
        e->serial = ++books->n_begun;

        if (e->kind == ERRAND_PUT) {
                traffic_add(&k->puts);
                k->may_exist = true;
        }
        if (may_drop(e)) {
                traffic_add(&k->drops);
                k->promised_until = 0;
        }
}

static bool is_promised(const Errand *e, unsigned object) {
        return e->before[object].promised_until > world.now + world.relay->wall_offset &&
               e->before[object].drops.n_begun == accounts[e->account].objects[object].drops.n_begun;
}

/* @held is what the relay has told of an object during @e. */
static void check_holding(const Errand *e, unsigned object, uint64_t held, bool is_complete) {
        const Knowledge *before = &e->before[object], *now = &accounts[e->account].objects[object];

        if (is_promised(e, object)) {
                tally("blob: promise checked");
                require(held >= before->n_promised && is_complete >= before->is_promised_whole,
                        "The acknowledged blob or part %u was lost.", object);
        }
        require((held == 0 && !is_complete) || before->may_exist || now->puts.n_begun > before->puts.n_begun,
                "The account has the blob %u, which it has deleted or never put.", object);
}

void errand_check_data(Errand *e, Bytes data) {
        require(data.size <= e->end - e->position &&
                        (data.size == 0 ||
                         memcmp(data.data, objects[e->object].data + e->position, data.size) == 0),
                "A read of the blob %u has given wrong bytes.", e->object);
        e->position += data.size;
}

void errand_check_list(const Errand *e, const Blob__ListResponse *list) {
        uint64_t n_listed = 0;

        for (unsigned i = 0; i < OBJECTS_MAX; i++) {
                const Blob__Blob *blob = &(Blob__Blob) BLOB__BLOB__INIT;

                for (size_t j = 0; j < list->n_blobs; j++)
                        if (streq(list->blobs[j]->sha256, objects[i].name)) {
                                blob = list->blobs[j];
                                require(blob->size == objects[i].size, "The blob %u has a wrong size.", i);
                        }
                check_holding(e, i, blob->held, blob->complete);
                n_listed += blob->size;
        }

        /* Transfers count too, and so does what has expired until it is deleted. */
        bool is_exact = e->was_quiet && e->serial == accounts[e->account].n_begun &&
                        blob_config.retention > USEC_PER_DAY;

        tally(is_exact ? "blob: list at rest" : "blob: list");
        require(list->used_bytes <= blob_config.quota, "The account is over its quota.");
        require(is_exact ? list->used_bytes == n_listed : list->used_bytes >= n_listed,
                "The account is charged %" PRIu64 " bytes for %" PRIu64 ".", list->used_bytes, n_listed);
}

static void take_failure(const Errand *e, const Error *error) {
        switch (error->code) {
        case ERROR_BLOB_NOT_FOUND:
                tally("blob: not found");
                return require(!is_promised(e, e->object) || !e->before[e->object].is_promised_whole,
                               "The acknowledged blob or part %u was lost.", e->object);
        case ERROR_BLOB_HASH_MISMATCH:
                tally("blob: hash mismatch");
                return require(e->is_corrupt, "The relay has held wrong bytes of the blob %u.", e->object);
        case ERROR_LIMIT_EXCEEDED:
                tally("blob: over the quota");
                return require(blob_config.quota < MIB, "The account is charged more than it has put.");
        case ERROR_BLOB_UPLOAD_GAP:
                return tally("blob: gap");
        case ERROR_STORAGE_FULL:
                return tally("blob: disk full");
        case ERROR_BLOB_STALLED:
                return tally("blob: stalled");
        case ERROR_INVALID_ARGUMENT:
        case ERROR_PERMISSION_DENIED:
        case ERROR_UNIMPLEMENTED:
                violation("The relay has refused a sound call: %s", error->message);
        default:
                return tally("blob: call cut");
        }
}

static void take_answer(const Errand *e, const Blob__Blob *blob, Knowledge *k) {
        const Knowledge *before = &e->before[e->object];

        check_holding(e, e->object, blob->held, blob->complete);
        if (e->kind == ERRAND_PUT) {
                tally(blob->complete ? "blob: put" : e->start > 0 ? "blob: later part" : "blob: first part");
                require(blob->held >= e->end && (blob->complete || e->end < objects[e->object].size),
                        "The acknowledged blob or part %u was lost.", e->object);
        }

        /* A probe does not wait for a put that is writing, and then syncs nothing. */
        if (was_idle(&before->drops, &k->drops, 0) &&
            (e->kind == ERRAND_PUT || was_idle(&before->puts, &k->puts, 0))) {
                k->n_promised = blob->held;
                k->is_promised_whole = blob->complete;
                k->promised_until = blob->expires_at * USEC_PER_SEC;
        }
}

void errand_end(const Errand *e, const Blob__Blob *blob, const Error *error) {
        Books *books = &accounts[e->account];
        Knowledge *k = &books->objects[e->object];

        require(error || blob || (e->kind != ERRAND_PUT && e->kind != ERRAND_PROBE),
                "A call has ended with no answer.");
        if (error)
                take_failure(e, error);
        else if (blob)
                take_answer(e, blob, k);
        else if (e->kind == ERRAND_GET) {
                tally("blob: read");
                check_holding(e, e->object, objects[e->object].size, true);
                require(e->position == e->end, "A read of the blob %u has given wrong bytes: too few.",
                        e->object);
        } else if (e->kind == ERRAND_DELETE && was_idle(&e->before[e->object].puts, &k->puts, 0)) {
                tally("blob: deleted");
                k->may_exist = false;
        }

        books->n_open--;
        if (e->kind == ERRAND_PUT)
                traffic_remove(&k->puts, error);
        if (may_drop(e))
                traffic_remove(&k->drops, error);
}
