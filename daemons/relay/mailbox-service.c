#include <stdio.h>

#include "base/parse.h"
#include "relay/mailbox-service.h"

#define SWEEP_INTERVAL USEC_PER_MINUTE
#define WATCH_KEY_SIZE (2 * NAME_SIZE)
#define RPC(name) "/nfltr.mailbox.v1.Mailboxes/" name

/* An exchange and its job. */
typedef struct Errand {
        Exchange *x;
        MailboxJob job;

        /* Of a pull, which has a watch while it waits outside the store. */
        usec_t deadline;
        /* Of a device, whose own request is of another type. */
        Mailbox__PullRequest pull;
        MailboxName mailbox;
        struct Watch *watch;
        TAILQ_ENTRY(Errand) link;
} Errand;

/* The pulls that wait for one mailbox. */
typedef struct Watch {
        char key[WATCH_KEY_SIZE];
        TAILQ_HEAD(, Errand) pulls;
} Watch;

MailboxJob mail_job(const Exchange *x, MailboxOperation operation, void *request) {
        MailboxJob job = { operation, .request = request };

        STRING_COPY(job.account, x->account->name);
        STRING_COPY(job.machine, x->asker);
        return job;
}

int mail_submit(Manager *m, MailboxJob *mail, void (*on_done)(const StoreJob *, const Error *),
                void *userdata, Error *error) {
        StoreJob job = { STORE_MAIL, .mail = mail, .on_done = on_done, .userdata = userdata };

        STRING_COPY(job.account, mail->account);
        return store_submit(m->store, &job, error);
}

static void errand_end(Errand *e, const Error *error) {
        exchange_end(e->x, e->job.response ?: &(Mailbox__Empty) MAILBOX__EMPTY__INIT, error, 0, NULL);
        proto_free(e->job.response);
        free(e);
}

static void watch_key(const char *account, const char *mailbox, char ret[static WATCH_KEY_SIZE]) {
        snprintf(ret, WATCH_KEY_SIZE, "%s/%s", account, mailbox);
}

static void stop_watching(Errand *e) {
        MailService *service = e->x->manager->mail;
        Watch *watch = TAKE_PTR(e->watch);

        exchange_wait(e->x, 0, NULL);
        service->n_waiting--;
        TAILQ_REMOVE(&watch->pulls, e, link);
        if (TAILQ_EMPTY(&watch->pulls)) {
                index_remove(&service->watches, watch->key);
                free(watch);
        }
}

static void on_wait_over(Exchange *x) {
        stop_watching(x->userdata);
        errand_end(x->userdata, NULL);
}

/* Jobs come back in the order in which they ran, so no envelope slips in between the pull and this. */
static void watch(Errand *e, usec_t timeout) {
        MailService *service = e->x->manager->mail;
        char key[WATCH_KEY_SIZE];

        watch_key(e->job.account, ((const Mailbox__PullRequest *) e->job.request)->mailbox, key);
        e->watch = INDEX_FIND(&service->watches, key, Watch, key);
        if (!e->watch) {
                e->watch = new0(Watch, 1);
                STRING_COPY(e->watch->key, key);
                TAILQ_INIT(&e->watch->pulls);
                index_add(&service->watches, e->watch->key);
        }
        TAILQ_INSERT_TAIL(&e->watch->pulls, e, link);
        service->n_waiting++;
        exchange_wait(e->x, timeout, on_wait_over);
}

static void on_pulled(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;
        size_t n = error ? 0 : ((const Mailbox__PullResponse *) e->job.response)->n_envelopes;
        usec_t left = usec_until(e->deadline, clock_now(CLOCK_MONOTONIC));

        e->x->manager->mail->n_delivered += n;
        if (error && error->code == no_such_hook.code && e->job.request == &e->pull)
                error = &wrong_hook_secret;
        if (!error && n == 0 && left > 0 && e->x->call)
                watch(e, left);
        else
                errand_end(e, error);
}

void mail_wake(Manager *m, const char *account, const char *mailbox, uint64_t seq) {
        char key[WATCH_KEY_SIZE];
        Error error;

        if (m->mail->n_waiting == 0)
                return;

        watch_key(account, mailbox, key);

        Watch *watch = INDEX_FIND(&m->mail->watches, key, Watch, key);
        if (!watch)
                return;

        TAILQ_FOREACH_SAFE(e, &watch->pulls, link)
                if (seq > ((const Mailbox__PullRequest *) e->job.request)->after_seq) {
                        stop_watching(e);
                        if (mail_submit(m, &e->job, on_pulled, e, &error) < 0)
                                errand_end(e, &error);
                }
}

/* Whoever is no hub has no hooks, and must not be able to fill their queue at the store. */
static int check_role(const Exchange *x, const MailboxJob *job, Error *error) {
        if (!mailbox_job_is_for_hook(job) || role_is_hub(x->caller->role))
                return 0;
        if (job->operation == MAILBOX_PULL || job->operation == MAILBOX_ACK)
                return error_copy(error, &no_such_hook);
        return error_set(error, ERROR_PERMISSION_DENIED, "Only a hub has hooks.");
}

static int errand_start(Exchange *x, MailboxOperation operation,
                        void (*on_done)(const StoreJob *, const Error *), Error *error) {
        _cleanup_free_ Errand *e = new0(Errand, 1);

        *e = (Errand) { x, mail_job(x, operation, x->request) };
        e->job.may_append_to_hook = role_is_hub(x->caller->role);
        if (check_role(x, &e->job, error) < 0 || mail_submit(x->manager, &e->job, on_done, e, error) < 0)
                return -EINVAL;

        x->userdata = TAKE_PTR(e);
        return 0;
}

static usec_t pull_deadline(uint32_t wait_ms) {
        return clock_now(CLOCK_MONOTONIC) + MIN(wait_ms * USEC_PER_MSEC, PULL_WAIT_MAX);
}

static int serve_pull(Exchange *x, const void *message, Error *error) {
        const Mailbox__PullRequest *request = message;

        if (errand_start(x, MAILBOX_PULL, on_pulled, error) < 0)
                return -EINVAL;

        ((Errand *) x->userdata)->deadline = pull_deadline(request->wait_ms);
        return 0;
}

/* It pulls in the name of the hook's machine. */
static int serve_device_pull(Exchange *x, const void *message, Error *error) {
        const Mailbox__DevicePullRequest *request = message;
        Webhook *w =
                webhooks_find_to_device(&x->manager->mail->webhooks, request->id, x->headers->authorization);

        if (!w)
                return error_copy(error, &wrong_hook_secret);

        _cleanup_free_ Errand *e = new0(Errand, 1);

        *e = (Errand) { x,
                        { MAILBOX_PULL, .request = &e->pull },
                        pull_deadline(request->wait_ms),
                        MAILBOX__PULL_REQUEST__INIT,
                        hook_mailbox_name(w->identity.id) };
        e->pull.mailbox = e->mailbox.text;
        e->pull.after_seq = request->after_seq;
        STRING_COPY(e->job.account, w->identity.account);
        STRING_COPY(e->job.machine, w->identity.machine);
        if (webhook_vouch(w, x, error) < 0 || mail_submit(x->manager, &e->job, on_pulled, e, error) < 0)
                return -EINVAL;

        x->userdata = TAKE_PTR(e);
        return 0;
}

void mail_note_append(Manager *m, const MailboxJob *job, const Error *error) {
        const Mailbox__AppendResponse *response = job->response;

        if (error)
                m->mail->n_refused++;
        else if (response->duplicate)
                m->mail->n_duplicates++;
        else {
                m->mail->n_appended++;
                mail_wake(m, job->account, ((const Mailbox__AppendRequest *) job->request)->mailbox,
                          response->seq);
        }
}

static void on_appended(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;

        mail_note_append(e->x->manager, &e->job, error);
        errand_end(e, error);
}

static int serve_append(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_APPEND, on_appended, error);
}

static void abandon(Exchange *x) {
        exchange_answer(x, NULL);
}

static void on_payload(Exchange *x) {
        Mailbox__AppendRequest *request = x->request;
        Buffer *body = call_input(x->call);
        Error error;

        if (body->size > PAYLOAD_SIZE_MAX)
                return exchange_fail(x, &payload_too_large);
        if (!call_input_ended(x->call))
                return;

        x->on_input = NULL;
        exchange_wait(x, 0, NULL);
        request->payload.len = body->size;
        request->payload.data = (uint8_t *) buffer_take_string(body);
        if (serve_append(x, request, &error) < 0)
                exchange_fail(x, &error);
}

/* It is raw for the sake of the header, which is where HTTP clients put an idempotency key. */
static int serve_plain_append(Exchange *x, const void *message, Error *error) {
        const char *key = call_header(x->headers, "idempotency-key"),
                   *length = call_header(x->headers, "content-length");
        Mailbox__AppendRequest *request = x->request;

        if (request->payload.data)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The payload is the request's body, not in its query.");
        if (length && parse_unsigned(length, 0, PAYLOAD_SIZE_MAX, &(uint64_t) { 0 }) < 0)
                return error_copy(error, &payload_too_large);
        if (!isempty(key)) {
                if (request->idempotency_key != protobuf_c_empty_string)
                        free(request->idempotency_key);
                request->idempotency_key = xstrdup(key);
        }
        x->on_input = on_payload;
        exchange_wait(x, USEC_INFINITY, abandon);
        return 0;
}

static void on_answered(const StoreJob *job, const Error *error) {
        errand_end(job->userdata, error);
}

static void on_acked(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;

        if (!error)
                e->x->manager->mail->n_acked += ((const Mailbox__AckResponse *) e->job.response)->removed;
        errand_end(e, error);
}

static int serve_ack(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_ACK, on_acked, error);
}

static int serve_delete(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_DELETE, on_answered, error);
}

static int serve_list(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_LIST, on_answered, error);
}

static void add_url(const Manager *m, Mailbox__Hook *hook) {
        _cleanup_free_ char *address = format_address(m->address.host, m->address.port);

        hook->url = xasprintf("https://%s/hooks/%s", address, hook->id);
}

static void on_hook_created(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;
        Manager *m = e->x->manager;
        HookIdentity identity;
        Error unused;

        if (!error &&
            hook_identity_make(e->job.account, e->job.machine, e->job.request, &identity, &unused) >= 0) {
                webhooks_add(&m->mail->webhooks, &identity);
                add_url(m, e->job.response);
        }
        errand_end(e, error);
}

static int serve_create_hook(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_CREATE_HOOK, on_hook_created, error);
}

static void on_hook_revoked(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;
        Manager *m = e->x->manager;
        Webhook *w =
                webhooks_find(&m->mail->webhooks, ((const Mailbox__RevokeHookRequest *) e->job.request)->id);

        if (!error && w && hook_belongs_to(&w->identity, e->job.account, e->job.machine)) {
                mail_wake(m, e->job.account, hook_mailbox_name(w->identity.id).text, UINT64_MAX);
                webhooks_remove(&m->mail->webhooks, w);
        }
        errand_end(e, error);
}

static int serve_revoke_hook(Exchange *x, const void *request, Error *error) {
        return errand_start(x, MAILBOX_REVOKE_HOOK, on_hook_revoked, error);
}

static void on_hooks_listed(const StoreJob *job, const Error *error) {
        Errand *e = job->userdata;
        const Mailbox__ListHooksResponse *list = e->job.response;

        for (size_t i = 0; !error && i < list->n_hooks; i++)
                add_url(e->x->manager, list->hooks[i]);
        errand_end(e, error);
}

static int serve_list_hooks(Exchange *x, const void *request, Error *error) {
        if (role_is_hub(x->caller->role))
                webhooks_save(x->manager, x->caller);
        return errand_start(x, MAILBOX_LIST_HOOKS, on_hooks_listed, error);
}

const ApiMethod mailbox_methods[] = {
        { RPC("Append"), NULL, &mailbox__append_request__descriptor, ANY_KEY, serve_append, PAYLOAD_SIZE_MAX,
          .body_field = "payload" },
        { NULL, "POST /v1/mailboxes/{mailbox}", &mailbox__append_request__descriptor, ANY_KEY,
          serve_plain_append, .is_raw = true },
        { RPC("AppendStream"), NULL, NULL, ANY_KEY, serve_append_stream, .is_raw = true },
        { RPC("Pull"), "GET /v1/mailboxes/{mailbox}", &mailbox__pull_request__descriptor, ANY_KEY,
          serve_pull },
        { RPC("Ack"), "POST /v1/mailboxes/{mailbox}/ack", &mailbox__ack_request__descriptor, ANY_KEY,
          serve_ack },
        { RPC("Delete"), "DELETE /v1/mailboxes/{mailbox}", &mailbox__delete_request__descriptor, ANY_KEY,
          serve_delete },
        { RPC("List"), "GET /v1/mailboxes", &mailbox__empty__descriptor, ANY_KEY, serve_list },
        { RPC("CreateHook"), "PUT /v1/hooks/{id}", &mailbox__create_hook_request__descriptor, ANY_KEY,
          serve_create_hook },
        { RPC("RevokeHook"), "DELETE /v1/hooks/{id}", &mailbox__revoke_hook_request__descriptor, ANY_KEY,
          serve_revoke_hook },
        { RPC("ListHooks"), "GET /v1/hooks", &mailbox__empty__descriptor, ANY_KEY, serve_list_hooks },
        { NULL, "GET /hooks/{id}", &mailbox__device_pull_request__descriptor, ANYONE, serve_device_pull,
          .is_raw = true },
        {},
};

static int on_sweep_due(sd_event_source *source, usec_t now, void *userdata);

static void on_swept(const StoreJob *job, const Error *error) {
        Manager *m = job->userdata;

        timer_arm(m->daemon->event, &m->mail->sweep_timer, SWEEP_INTERVAL, on_sweep_due, m);
}

static int on_sweep_due(sd_event_source *source, usec_t now, void *userdata) {
        Manager *m = userdata;
        Error error;

        webhooks_save_losses(m);
        (void) mail_submit(m, &m->mail->sweep, on_swept, m, &error);
        return 0;
}

static void add_webhook(const HookIdentity *identity, void *userdata) {
        webhooks_add(userdata, identity);
}

MailService *mail_service_new(Manager *m) {
        MailService *service = new0(MailService, 1);

        service->sweep.operation = MAILBOX_SWEEP;
        webhooks_init(&service->webhooks);
        store_visit_hooks(m->store, add_webhook, &service->webhooks);
        timer_arm(m->daemon->event, &service->sweep_timer, 0, on_sweep_due, m);
        return service;
}

MailService *mail_service_free(MailService *service) {
        if (!service)
                return NULL;

        webhooks_done(&service->webhooks);
        sd_event_source_disable_unref(service->sweep_timer);
        return mfree(service);
}

void mail_add_metrics(const Manager *m, Metrics *out) {
        static const char *const outcomes[N_POST_OUTCOMES] = {
                "accepted", "duplicate", "rate_limited", "mailbox_full", "too_large", "unauthenticated",
        };
        MailboxTotals totals = store_mailbox_totals(m->store);
        const MailService *s = m->mail;

        metrics_add(out, "mailboxes", totals.n_mailboxes, "Mailboxes, with those of hooks.");
        metrics_add(out, "hooks", totals.n_hooks, "Hooks.");
        metrics_add(out, "envelopes", totals.n_envelopes, "Envelopes that are yet to be acknowledged.");
        metrics_add(out, "envelope_bytes", totals.n_bytes, "Their payloads.");
        metrics_add(out, "waiting_pulls", s->n_waiting, "Pulls that wait for an envelope.");
        metrics_add(out, "envelopes_delivered_total", s->n_delivered, "Envelopes that pulls have returned.");
        metrics_add(out, "envelopes_acknowledged_total", s->n_acked, "Envelopes that readers have removed.");

        metrics_begin(out, "appends_total", "Appends that reached the store.");
        metrics_sample(out, "outcome", "stored", s->n_appended);
        metrics_sample(out, "outcome", "duplicate", s->n_duplicates);
        metrics_sample(out, "outcome", "refused", s->n_refused);

        metrics_begin(out, "webhook_posts_total", "Posts to webhooks.");
        for (PostOutcome outcome = 0; outcome < N_POST_OUTCOMES; outcome++)
                metrics_sample(out, "outcome", outcomes[outcome], s->posts.n[outcome]);
}
