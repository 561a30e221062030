#include "hub/feeds.h"
#include "base/log.h"
#include "base/proto.h"

#define PULL_WAIT_MS 25000
#define PULL_SIZE_MAX (128 * KIB)
#define PAUSE_AFTER_ROLLBACK (5 * USEC_PER_SEC)
/* The relay names those that have no hook. */
#define FEEDS_MAX (4 * HOOKS_MAX)

typedef struct Feed {
        Manager *manager;
        char id[RANDOM_ID_SIZE];
        TAILQ_ENTRY(Feed) link;

        Request *request;
        /* Ends the request, or the pause after one that failed. */
        sd_event_source *timer;
        bool is_pausing, is_revoking;
        unsigned n_failures;
        uint64_t acknowledged, acknowledging;

        HookReady on_ready;
        void *userdata;
} Feed;

static Feed *feed_for(Manager *m, const char *id) {
        Feed *f;

        TAILQ_FOREACH(f, &m->feeds, link)
                if (streq(f->id, id))
                        return f;

        *(f = new0(Feed, 1)) = (Feed) { m };
        STRING_COPY(f->id, id);
        TAILQ_INSERT_TAIL(&m->feeds, f, link);
        m->n_feeds++;
        return f;
}

static Hook *hook_of(const Feed *f) {
        return model_hook(&f->manager->engine.model, f->id);
}

static void tell(Feed *f, const Error *error) {
        HookReady on_ready = TAKE_PTR(f->on_ready);

        if (on_ready)
                on_ready(f->manager, hook_of(f), error, f->userdata);
}

static void feed_free(Feed *f) {
        tell(f, &(Error) { ERROR_DAEMON_UNREACHABLE, "The hub is stopping." });
        TAILQ_REMOVE(&f->manager->feeds, f, link);
        f->manager->n_feeds--;
        request_cancel(f->request);
        sd_event_source_disable_unref(f->timer);
        free(f);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata);

static void arm(Feed *f, usec_t delay) {
        timer_arm(f->manager->daemon->event, &f->timer, delay, on_timer, f);
}

static void pause_for(Feed *f, usec_t delay) {
        f->request = request_cancel(f->request);
        f->is_pausing = true;
        arm(f, delay);
}

/* Ends a request, and returns the hook if there still is one. The next step follows the next commit. */
static Hook *settle(Feed *f, const Error *error) {
        f->request = NULL;
        f->n_failures = error ? f->n_failures + 1 : 0;
        if (error) {
                log_debug("A hook's call to the relay failed: %s", error->message);
                pause_for(f, redial_delay(f->n_failures));
        } else {
                arm(f, USEC_INFINITY);
                feeds_poke(f->manager);
        }
        return hook_of(f);
}

static void on_created(const void *response, const Error *error, void *userdata) {
        Feed *f = userdata;
        Engine *e = manager_engine(f->manager);
        Hook *hook = settle(f, error);

        if (!hook)
                return;

        if (!error) {
                f->acknowledged = 0;
                engine_hook_registered(e, hook, ((const Mailbox__Hook *) response)->url);
        } else if (f->on_ready && isempty(hook->url))
                engine_revoke_hook(e, hook);
        else if (error->code == ERROR_LIMIT_EXCEEDED || error->code == ERROR_ALREADY_EXISTS)
                engine_hook_refused(e, hook, error);
        tell(f, error);
}

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        Feed *f = userdata;
        const Hook *hook = hook_of(f);

        if (f->request && hook && !hook->is_registered) {
                request_cancel(f->request);
                on_created(NULL, &(Error) { ERROR_TRANSPORT_UNAVAILABLE, "The relay does not answer." }, f);
                return 0;
        }

        f->request = request_cancel(f->request);
        f->is_pausing = false;
        feeds_poke(f->manager);
        return 0;
}

static void on_pulled(const void *response, const Error *error, void *userdata) {
        Feed *f = userdata;
        Hook *hook = settle(f, error);

        if (hook && !error)
                engine_hook_pulled(manager_engine(f->manager), hook, response);
        else if (hook && error->code == ERROR_NOT_FOUND)
                engine_hook_missing(manager_engine(f->manager), hook);
}

static void on_acknowledged(const void *response, const Error *error, void *userdata) {
        Feed *f = userdata;

        if (!error)
                f->acknowledged = f->acknowledging;
        if (error && error->code == ERROR_NOT_FOUND)
                on_pulled(NULL, error, f);
        else
                (void) settle(f, error);
}

static void on_revoked(const void *response, const Error *error, void *userdata) {
        (void) settle(userdata, error);
        if (!error || error->code == ERROR_UNIMPLEMENTED)
                feed_free(userdata);
}

static Request *send_create(Feed *f, const Hook *hook) {
        Mailbox__CreateHookRequest request = MAILBOX__CREATE_HOOK_REQUEST__INIT;
        char secret[KEY_HEX_SIZE];

        hook_secret(&f->manager->engine, hook, secret);

        Key hash = sha256(bytes_from_string(secret));

        request.id = f->id;
        request.kind = hook_is_github(hook) ? MAILBOX__HOOK_KIND__HOOK_KIND_GITHUB :
                                              MAILBOX__HOOK_KIND__HOOK_KIND_BEARER;
        request.verifier = proto_field(hook_is_github(hook) ? bytes_from_string(secret) : KEY_BYTES(hash));
        return member_ask(&f->manager->member, MAILBOX_METHOD("CreateHook"), &request,
                          &mailbox__hook__descriptor, on_created, f);
}

Request *feeds_revoke(Manager *m, const char *id, ResponseHandler handler, void *userdata) {
        Mailbox__RevokeHookRequest request = MAILBOX__REVOKE_HOOK_REQUEST__INIT;

        request.id = (char *) id;
        return member_ask(&m->member, MAILBOX_METHOD("RevokeHook"), &request, &mailbox__empty__descriptor,
                          handler, userdata);
}

Request *feeds_acknowledge(Manager *m, const char *id, uint64_t seq, ResponseHandler handler,
                           void *userdata) {
        _cleanup_free_ char *mailbox = xasprintf("hook:%s", id);
        Mailbox__AckRequest request = MAILBOX__ACK_REQUEST__INIT;

        request.mailbox = mailbox;
        request.through_seq = seq;
        return member_ask(&m->member, MAILBOX_METHOD("Ack"), &request, &mailbox__ack_response__descriptor,
                          handler, userdata);
}

Request *feeds_pull(Manager *m, const char *id, uint64_t after_seq, uint32_t n_max, bool waits,
                    ResponseHandler handler, void *userdata) {
        _cleanup_free_ char *mailbox = xasprintf("hook:%s", id);
        Mailbox__PullRequest request = MAILBOX__PULL_REQUEST__INIT;

        request.mailbox = mailbox;
        request.after_seq = after_seq;
        request.max_envelopes = n_max;
        request.max_bytes = PULL_SIZE_MAX;
        request.wait_ms = waits ? PULL_WAIT_MS : 0;
        return member_ask(&m->member, MAILBOX_METHOD("Pull"), &request, &mailbox__pull_response__descriptor,
                          handler, userdata);
}

static void step(Feed *f) {
        const Hook *hook = hook_of(f);

        if (!hook)
                tell(f, &(Error) { ERROR_NOT_FOUND, "The hook has been revoked meanwhile." });
        if (!hook && !f->is_revoking)
                f->request = request_cancel(f->request);
        if (f->request || f->is_pausing || !uplink_connection(f->manager->member.uplink))
                return;

        f->is_revoking = !hook;
        if (!hook)
                f->request = feeds_revoke(f->manager, f->id, on_revoked, f);
        else if (!hook->is_registered)
                f->request = send_create(f, hook);
        else if (f->acknowledged < hook->cursor)
                f->request = feeds_acknowledge(f->manager, f->id, f->acknowledging = hook->cursor,
                                               on_acknowledged, f);
        else if (hook_room(&f->manager->engine, hook) > 0)
                f->request =
                        feeds_pull(f->manager, f->id, hook->cursor, 0, !hook->is_restored, on_pulled, f);

        if (f->request)
                arm(f, FEED_ANSWER_TIMEOUT);
}

/* Only here, just after a commit, is the model what the disk has. */
static void release_poke(void *payload, const Error *error) {
        Manager *m = payload;
        const Hook *hook;
        Feed *f;

        m->is_feed_poked = false;
        if (error)
                return;

        TAILQ_FOREACH(hook, &m->engine.model.hooks, link)
                (void) feed_for(m, hook->id);
        TAILQ_FOREACH(f, &m->feeds, link)
                step(f);
}

void feeds_poke(void *userdata) {
        Manager *m = userdata;

        if (m->gate && m->n_feeds + m->engine.model.n_hooks > 0 && !EXCHANGE(m->is_feed_poked, true))
                gate_hold(m->gate, release_poke, m);
}

void feeds_await(Manager *m, const Hook *hook, HookReady on_ready, void *userdata) {
        Feed *f = feed_for(m, hook->id);

        tell(f, &(Error) { ERROR_ALREADY_EXISTS, "The same call has been made again." });
        f->on_ready = on_ready;
        f->userdata = userdata;
        if (hook->is_registered)
                tell(f, NULL);
}

Request *feeds_list(Manager *m, ResponseHandler handler, void *userdata) {
        return member_ask(&m->member, MAILBOX_METHOD("ListHooks"), &(Mailbox__Empty) MAILBOX__EMPTY__INIT,
                          &mailbox__list_hooks_response__descriptor, handler, userdata);
}

/* A hook that was revoked while the relay was away, or made after a backup, must stop taking deliveries. */
static void on_listed(const void *response, const Error *error, void *userdata) {
        const Mailbox__ListHooksResponse *list = response;
        Manager *m = userdata;

        m->hook_listing = NULL;
        for (size_t i = 0; !error && i < list->n_hooks && m->n_feeds < FEEDS_MAX; i++)
                if (hook_id_is_ours(&m->engine, list->hooks[i]->id))
                        (void) feed_for(m, list->hooks[i]->id);
        feeds_poke(m);
}

void feeds_relay_up(Manager *m) {
        Feed *f;

        TAILQ_FOREACH(f, &m->feeds, link) {
                f->is_pausing = false;
                /* A restored relay has old posts again. If they fill the mailbox, no new one would come. */
                f->acknowledged = 0;
        }
        request_cancel(m->hook_listing);
        m->hook_listing = feeds_list(m, on_listed, m);
        feeds_poke(m);
}

void feeds_reset(Manager *m) {
        const Hook *hook;
        Feed *f;

        TAILQ_FOREACH(hook, &m->engine.model.hooks, link)
                (void) feed_for(m, hook->id);
        TAILQ_FOREACH(f, &m->feeds, link) {
                if (!hook_of(f))
                        tell(f, &(Error) { ERROR_STORAGE_FULL,
                                           "The hub's disk is full, so the hook was not made." });
                pause_for(f, PAUSE_AFTER_ROLLBACK);
        }
}

void feeds_done(Manager *m) {
        m->hook_listing = request_cancel(m->hook_listing);
        TAILQ_FOREACH_SAFE(f, &m->feeds, link)
                feed_free(f);
}
