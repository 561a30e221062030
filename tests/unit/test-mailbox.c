#include <stdio.h>

#include "base/proto.h"
#include "mailbox-rig.h"
#include "unit.h"

#define N_BOXES 4
#define N_STEPS 6000
#define HOOK_ID "0123456789abcdef0123456789abcdef"

static const uint8_t zeros[PAYLOAD_SIZE_MAX];

static ErrorCode append(MailboxRig *rig, const char *caller, const char *mailbox, size_t size, uint32_t ttl,
                        const char *key) {
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;

        request.mailbox = (char *) mailbox;
        request.payload = proto_field(BYTES(zeros, size));
        request.ttl_seconds = ttl;
        request.idempotency_key = (char *) key;
        return mailbox_rig_serve(rig, caller, (MailboxJob) { MAILBOX_APPEND, .request = &request });
}

static const Mailbox__AppendResponse *appended(MailboxRig *rig, const char *mailbox, const char *key) {
        assert_int_equal(append(rig, "ax", mailbox, 1, 0, key), ERROR_NONE);
        return rig->job.response;
}

static const Mailbox__PullResponse *pull(MailboxRig *rig, const char *caller, const char *mailbox,
                                         uint64_t after, uint32_t n_max) {
        Mailbox__PullRequest request = MAILBOX__PULL_REQUEST__INIT;

        request.mailbox = (char *) mailbox;
        request.after_seq = after;
        request.max_envelopes = n_max;
        assert_int_equal(mailbox_rig_serve(rig, caller, (MailboxJob) { MAILBOX_PULL, .request = &request }),
                         ERROR_NONE);
        return rig->job.response;
}

static uint32_t ack(MailboxRig *rig, const char *caller, const char *mailbox, uint64_t seq) {
        Mailbox__AckRequest request = MAILBOX__ACK_REQUEST__INIT;

        request.mailbox = (char *) mailbox;
        request.through_seq = seq;
        assert_int_equal(mailbox_rig_serve(rig, caller, (MailboxJob) { MAILBOX_ACK, .request = &request }),
                         ERROR_NONE);
        return ((const Mailbox__AckResponse *) rig->job.response)->removed;
}

/* The model is a list of all that was ever stored. Box i is "m0" or "m1" of the account a or b. */
typedef struct Entry {
        unsigned box, size, n_pulls;
        char key[16];
        uint64_t seq;
        usec_t received, expires;
        bool is_acked, is_deleted;
} Entry;

typedef struct Model {
        Entry entries[N_STEPS];
        size_t n;
} Model;

typedef struct Trial {
        MailboxRig rig;
        Model model, committed;
        uint64_t seed;
        /* Of the step. */
        unsigned box;
        char caller[3], mailbox[3];
        unsigned n_full, n_duplicates, n_redelivered;
} Trial;

static bool is_held(const Trial *t, const Entry *e) {
        return e->box == t->box && !e->is_acked && !e->is_deleted && e->expires > t->rig.now;
}

static uint64_t some_seq(Trial *t) {
        return t->model.n == 0 ?
                       0 :
                       t->model.entries[t->model.n - 1 - roll(&t->seed, MIN(t->model.n, 300U))].seq;
}

static void try_append(Trial *t) {
        Entry new = { t->box, roll(&t->seed, 150) == 0 ? MIB : roll(&t->seed, 50), .received = t->rig.now };
        uint32_t ttl = roll(&t->seed, 4) == 0 ? 1 + roll(&t->seed, 100000) : 0;
        size_t n_held = 0, size = new.size;
        const Entry *first = NULL;

        if (roll(&t->seed, 3) == 0)
                snprintf(new.key, sizeof(new.key), "%c%u", t->caller[1], roll(&t->seed, 40));
        for (const Entry *e = t->model.entries; e < t->model.entries + t->model.n; e++) {
                n_held += is_held(t, e);
                size += is_held(t, e) ? e->size : 0;
                if (e->box == t->box && !e->is_deleted && new.key[0] && streq(e->key, new.key) &&
                    t->rig.now < e->received + USEC_PER_DAY)
                        first = e;
        }

        ErrorCode code = append(&t->rig, t->caller, t->mailbox, new.size, ttl, new.key + 1);
        const Mailbox__AppendResponse *response = t->rig.job.response;
        bool is_full = !first && (n_held >= 500 || size > 8 * MIB);

        t->n_full += is_full;
        t->n_duplicates += first != NULL;
        assert_int_equal(code, is_full ? ERROR_MAILBOX_FULL : ERROR_NONE);
        if (is_full)
                return;

        assert_int_equal(response->duplicate, first != NULL);
        if (first)
                return assert_int_equal(response->seq, first->seq);

        assert_true(t->model.n == 0 || response->seq > t->model.entries[t->model.n - 1].seq);
        new.seq = response->seq;
        new.expires = t->rig.now + (ttl ?: 7 * 86400) * USEC_PER_SEC;
        t->model.entries[t->model.n++] = new;
}

static void try_pull(Trial *t) {
        uint64_t after = roll(&t->seed, 2) ? some_seq(t) : 0;
        size_t n_max = 1 + roll(&t->seed, 8), n = 0, n_large = 0;
        const Mailbox__PullResponse *got = pull(&t->rig, t->caller, t->mailbox, after, (uint32_t) n_max);

        for (Entry *e = t->model.entries; e < t->model.entries + t->model.n && n < n_max; e++) {
                if (!is_held(t, e) || e->seq <= after)
                        continue;
                if ((n_large += e->size == MIB) == 2)
                        break;

                assert_true(n < got->n_envelopes);
                assert_int_equal(got->envelopes[n]->seq, e->seq);
                assert_int_equal(got->envelopes[n]->payload.len, e->size);
                assert_int_equal(got->envelopes[n]->expires_unix_usec, e->expires);
                assert_int_equal(got->envelopes[n++]->delivery_count, ++e->n_pulls);
                t->n_redelivered += e->n_pulls > 1;
        }
        assert_int_equal(got->n_envelopes, n);
}

static void try_ack(Trial *t) {
        uint64_t through = some_seq(t);
        size_t n = 0;

        for (Entry *e = t->model.entries; e < t->model.entries + t->model.n; e++)
                if (is_held(t, e) && e->seq <= through) {
                        e->is_acked = true;
                        n++;
                }
        assert_int_equal(ack(&t->rig, t->caller, t->mailbox, through), n);
}

static void try_delete(Trial *t) {
        Mailbox__DeleteRequest request = MAILBOX__DELETE_REQUEST__INIT;

        request.mailbox = t->mailbox;
        assert_int_equal(
                mailbox_rig_serve(&t->rig, t->caller, (MailboxJob) { MAILBOX_DELETE, .request = &request }),
                ERROR_NONE);
        for (Entry *e = t->model.entries; e < t->model.entries + t->model.n; e++)
                e->is_deleted |= e->box == t->box;
}

static void copy_model(Model *to, const Model *from) {
        memcpy(to->entries, from->entries, from->n * sizeof(Entry));
        to->n = from->n;
}

static void step(Trial *t) {
        unsigned what = roll(&t->seed, 1000);

        /* The first is read so seldom that it fills. */
        t->box = roll(&t->seed, 2) ? 0 : roll(&t->seed, N_BOXES);
        snprintf(t->caller, sizeof(t->caller), "%c%c", "ab"[t->box / 2], "xy"[roll(&t->seed, 2)]);
        snprintf(t->mailbox, sizeof(t->mailbox), "m%c", "01"[t->box % 2]);

        if (what < 700)
                try_append(t);
        else if (what < 800)
                try_pull(t);
        else if (what < 850 && (t->box > 0 || roll(&t->seed, 50) == 0))
                try_ack(t);
        else if (what == 850 && t->box > 0)
                try_delete(t);
        else if (what > 850 && what < 860)
                t->rig.now += roll(&t->seed, 8 * 3600) * USEC_PER_SEC;
        else if (what >= 860 && what < 865)
                assert_int_equal(mailbox_rig_serve(&t->rig, "ax", (MailboxJob) { MAILBOX_SWEEP }),
                                 ERROR_NONE);
        else if (what >= 865 && what < 870) {
                mailbox_rig_restart(&t->rig);
                copy_model(&t->model, &t->committed);
        } else if (what >= 900) {
                mailbox_rig_commit(&t->rig, roll(&t->seed, 10) == 0 ? COLLECT_ALL : COLLECT_EXCESS);
                copy_model(&t->committed, &t->model);
        }
}

static void random_histories_with_crashes_match_a_list(void **state) {
        for (unsigned seed = 1; seed <= 4; seed++) {
                _cleanup_free_ Trial *t = new0(Trial, 1);

                t->seed = seed;
                mailbox_rig_init(&t->rig);
                for (unsigned i = 0; i < N_STEPS; i++)
                        step(t);
                assert_true(t->n_full > 0 && t->n_duplicates > 0 && t->n_redelivered > 0);

                /* In the end nothing is left. */
                t->rig.now += 7 * USEC_PER_DAY;
                assert_int_equal(mailbox_rig_serve(&t->rig, "ax", (MailboxJob) { MAILBOX_SWEEP }),
                                 ERROR_NONE);
                mailbox_rig_commit(&t->rig, COLLECT_ALL);
                assert_memory_equal(&t->rig.tables.mailboxes.totals, &(MailboxTotals) {},
                                    sizeof(MailboxTotals));
                assert_int_equal(
                        mailbox_rig_count(
                                &t->rig,
                                "SELECT count(*) FROM (SELECT id FROM mailboxes UNION ALL SELECT seq FROM "
                                "envelopes "
                                "UNION ALL SELECT seq FROM receipts UNION ALL SELECT seq FROM deliveries)"),
                        0);
                mailbox_rig_done(&t->rig);
        }
}

static void a_key_lasts_24_hours_and_an_envelope_7_days(void **state) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;

        mailbox_rig_init(&rig);
        uint64_t first = appended(&rig, "m", "k")->seq;

        rig.now += USEC_PER_DAY - 1;
        assert_true(appended(&rig, "m", "k")->duplicate);
        rig.now++;
        assert_false(appended(&rig, "m", "k")->duplicate);
        rig.now += 6 * USEC_PER_DAY - 1;
        assert_int_equal(pull(&rig, "ax", "m", 0, 1)->envelopes[0]->seq, first);
        rig.now++;
        assert_true(pull(&rig, "ax", "m", 0, 1)->envelopes[0]->seq > first);
}

static void what_has_expired_elsewhere_does_not_count_against_the_account(void **state) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;
        char name[16];

        mailbox_rig_init(&rig);
        for (unsigned i = 0; i < MAILBOXES_PER_POOL_MAX; i++) {
                snprintf(name, sizeof(name), "%u", i);
                assert_int_equal(append(&rig, "ax", name, 1, 1, ""), ERROR_NONE);
        }
        assert_int_equal(append(&rig, "ax", "more", 1, 0, ""), ERROR_LIMIT_EXCEEDED);
        rig.now += USEC_PER_SEC;
        assert_int_equal(append(&rig, "ax", "more", 1, 0, ""), ERROR_NONE);
        assert_int_equal(append(&rig, "cx", "removed", 1, 0, ""), ERROR_UNAUTHENTICATED);
}

static void seq_rises_when_the_clock_goes_back_even_after_a_restore(void **state) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;

        mailbox_rig_init(&rig);
        uint64_t first = appended(&rig, "m", "")->seq;

        /* So a cursor from another relay is below it. */
        assert_true(first >= rig.now);
        assert_int_equal(ack(&rig, "ax", "m", first), 1);
        mailbox_rig_commit(&rig, COLLECT_ALL);
        rig.now = USEC_PER_DAY;
        mailbox_rig_restart(&rig);
        assert_in_range(appended(&rig, "m", "")->seq, first + 1, first + 2);

        /* The relay that was backed up may have gone on for months. */
        DB_WRITE(rig.db, MAILBOX_LAST_WORDS);
        mailbox_rig_commit(&rig, COLLECT_NONE);
        mailbox_rig_restart(&rig);
        uint64_t restored = appended(&rig, "m", "")->seq;

        assert_true(restored > first + 300 * USEC_PER_DAY);
        mailbox_rig_commit(&rig, COLLECT_NONE);
        mailbox_rig_restart(&rig);
        assert_int_equal(appended(&rig, "m", "")->seq, restored + 1);
}

static void dead_rows_do_not_pile_up_and_the_oldest_go_first(void **state) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;

        mailbox_rig_init(&rig);
        for (unsigned i = 1; i <= 20000; i++) {
                (void) appended(&rig, i % 2 ? "odd" : "even", "");
                if (i % 400 == 0) {
                        assert_int_equal(ack(&rig, "ax", "even", UINT64_MAX) +
                                                 ack(&rig, "ax", "odd", UINT64_MAX),
                                         400);
                        mailbox_rig_commit(&rig, COLLECT_EXCESS);
                }
        }

        uint64_t n = mailbox_rig_count(&rig, "SELECT count(*) FROM envelopes");
        assert_in_range(n, 15000, 16384);
        assert_in_range(mailbox_rig_count(&rig, "SELECT max(seq) - min(seq) FROM envelopes"), n - 1,
                        n + 100);
}

static PostOutcome post_at(Webhooks *webhooks, const char *authorization, usec_t now) {
        _cleanup_(post_done) Post post;
        Webhook *w;

        post_begin(&post, webhooks, HOOK_ID, authorization, "");
        return post_judge(&post, webhooks, now, &w);
}

static HookIdentity bearer_hook(const char *secret) {
        HookIdentity hook = { HOOK_ID, "a", "x", MAILBOX__HOOK_KIND__HOOK_KIND_BEARER,
                              .verifier_size = KEY_SIZE };

        memcpy(hook.verifier, sha256(bytes_from_string(secret)).bytes, KEY_SIZE);
        return hook;
}

static void no_minute_has_more_than_600_posts_and_refusals_use_up_none(void **state) {
        _cleanup_(webhooks_done) Webhooks webhooks;
        HookIdentity hook = bearer_hook("s");

        webhooks_init(&webhooks);
        webhooks_add(&webhooks, &hook);
        for (usec_t i = 0; i < 600; i++) {
                assert_int_equal(post_at(&webhooks, "Bearer S", i), POST_UNAUTHENTICATED);
                assert_int_equal(post_at(&webhooks, "bearer  s\r", i), POST_ACCEPTED);
        }
        assert_int_equal(post_at(&webhooks, "Bearer s", USEC_PER_MINUTE - 1), POST_RATE_LIMITED);
        assert_int_equal(post_at(&webhooks, "Bearer s", USEC_PER_MINUTE), POST_ACCEPTED);
        assert_int_equal(post_at(&webhooks, "Bearer s", USEC_PER_MINUTE), POST_RATE_LIMITED);
        assert_int_equal(post_at(&webhooks, "Bearer s", USEC_PER_MINUTE + 1), POST_ACCEPTED);
}

static void a_post_does_not_reach_a_hook_that_was_made_anew_while_it_arrived(void **state) {
        HookIdentity old = bearer_hook("old"), new = bearer_hook("new");
        _cleanup_(webhooks_done) Webhooks webhooks;
        _cleanup_(post_done) Post post;
        Webhook *w;

        webhooks_init(&webhooks);
        webhooks_add(&webhooks, &old);
        post_begin(&post, &webhooks, HOOK_ID, "Bearer old", "");
        webhooks_remove(&webhooks, webhooks_find(&webhooks, HOOK_ID));
        webhooks_add(&webhooks, &new);
        assert_int_equal(post_judge(&post, &webhooks, 0, &w), POST_UNAUTHENTICATED);
}

/* Makes hook number @i if need be, and gives it 1 MiB. */
static ErrorCode fill_hook(MailboxRig *rig, unsigned i, Mailbox__HookKind kind) {
        Mailbox__CreateHookRequest create = MAILBOX__CREATE_HOOK_REQUEST__INIT;
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;
        Mailbox__Envelope envelope = MAILBOX__ENVELOPE__INIT;
        MailboxJob post = { MAILBOX_POST, .request = &envelope };

        snprintf(post.hook_id, sizeof(post.hook_id), "%032u", i);
        create.id = post.hook_id;
        create.kind = kind;
        create.verifier = proto_field(BYTES(zeros, KEY_SIZE));
        assert_code(mailbox_rig_serve(rig, "ax", (MailboxJob) { MAILBOX_CREATE_HOOK, .request = &create }),
                    ERROR_NONE);

        MailboxName name = hook_mailbox_name(post.hook_id);

        request.mailbox = name.text;
        request.payload = envelope.payload = proto_field(BYTES_OF(zeros));
        return mailbox_rig_serve(
                rig, "ax",
                kind == MAILBOX__HOOK_KIND__HOOK_KIND_BEARER ?
                        post :
                        (MailboxJob) { MAILBOX_APPEND, .request = &request, .may_append_to_hook = true });
}

static void devices_have_a_quota_of_their_own_and_their_newest_envelopes_stay(void **state) {
        _cleanup_(mailbox_rig_done) MailboxRig rig;

        mailbox_rig_init(&rig);
        for (unsigned i = 0; i <= 64; i++)
                assert_code(fill_hook(&rig, i / 8, MAILBOX__HOOK_KIND__HOOK_KIND_BEARER),
                            i < 64 ? ERROR_NONE : ERROR_MAILBOX_FULL);
        for (unsigned i = 0; i <= 64; i++)
                assert_code(fill_hook(&rig, 100 + i / 8, MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE),
                            i < 64 ? ERROR_NONE : ERROR_MAILBOX_FULL);

        assert_code(fill_hook(&rig, 100, MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE), ERROR_NONE);
        mailbox_rig_commit(&rig, COLLECT_NONE);
        mailbox_rig_restart(&rig);
        assert_int_equal(rig.tables.mailboxes.totals.n_envelopes, 128);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(random_histories_with_crashes_match_a_list),
                cmocka_unit_test(a_key_lasts_24_hours_and_an_envelope_7_days),
                cmocka_unit_test(what_has_expired_elsewhere_does_not_count_against_the_account),
                cmocka_unit_test(seq_rises_when_the_clock_goes_back_even_after_a_restore),
                cmocka_unit_test(dead_rows_do_not_pile_up_and_the_oldest_go_first),
                cmocka_unit_test(devices_have_a_quota_of_their_own_and_their_newest_envelopes_stay),
                cmocka_unit_test(no_minute_has_more_than_600_posts_and_refusals_use_up_none),
                cmocka_unit_test(a_post_does_not_reach_a_hook_that_was_made_anew_while_it_arrived),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
