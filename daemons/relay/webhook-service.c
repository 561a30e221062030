/* POST /hooks/ID. A post with the right secret is answered once it, or the count of its refusal, is on the
 * disk. Any other is answered at once, and its count goes along with the hook's next write. */

#include <inttypes.h>
#include <stdio.h>

#include "relay/mailbox-service.h"

#define ROUTE_PREFIX "/hooks/"
#define BODY_TIMEOUT (30 * USEC_PER_SEC)
#define HEADER_SIZE 128

const Error wrong_hook_secret = { ERROR_UNAUTHENTICATED, "There is no hook with this id and secret." };
static const Error too_large = { ERROR_LIMIT_EXCEEDED, "A webhook takes at most 64 KiB." };
static const Error too_often = { ERROR_TOO_MANY_REQUESTS, "A webhook takes at most 600 posts a minute." };
static const Error too_slow = { ERROR_STREAM_ERROR, "The body took too long to arrive." };

typedef struct Delivery {
        Manager *manager;
        /* NULL for a job that only saves counts. */
        Exchange *x;
        Post post;
        /* How much of the call's input the post has seen. */
        size_t n_fed;
        char content_type[HEADER_SIZE], event[HEADER_SIZE], id[HEADER_SIZE];

        PostOutcome outcome;
        usec_t retry_after;
        MailboxJob job;
        Mailbox__Envelope envelope;
} Delivery;

static void delivery_end(Delivery *d, const Error *error) {
        char seconds[24];

        snprintf(seconds, sizeof(seconds), "%" PRIu64, d->retry_after / USEC_PER_SEC + 1);
        if (d->x)
                exchange_end(d->x, d->job.response, error, 0,
                             d->outcome == POST_RATE_LIMITED ?
                                     (const char *[]) { "retry-after", seconds, NULL } :
                                     NULL);
        post_done(&d->post);
        proto_free(d->job.response);
        free(d->envelope.payload.data);
        free(d);
}

static void take_back_tally(const Delivery *d, Webhook *w) {
        for (PostOutcome outcome = 0; outcome < N_POST_OUTCOMES; outcome++)
                w->unsaved.n[outcome] += d->job.tally.n[outcome];
        w->unsaved.n[POST_MAILBOX_FULL] += d->job.request != NULL;
}

/* @error is the store's. */
static void answer(Delivery *d, const Error *error) {
        static const Error *const refusals[N_POST_OUTCOMES] = {
                [POST_UNAUTHENTICATED] = &wrong_hook_secret,
                [POST_TOO_LARGE] = &too_large,
                [POST_RATE_LIMITED] = &too_often,
        };

        d->manager->mail->posts.n[d->outcome] += d->x != NULL;
        delivery_end(d, refusals[d->outcome] ?: error);
}

static void conclude(Delivery *d, const Error *error) {
        Webhook *w = webhooks_find(&d->manager->mail->webhooks, d->job.hook_id);
        const Mailbox__AppendResponse *response = d->job.response;

        if (!w || !hook_belongs_to(&w->identity, d->job.account, d->job.machine) ||
            (error && error->code == no_such_hook.code))
                d->outcome = POST_UNAUTHENTICATED;
        else if (error) {
                /* Only a full mailbox has left the counts on the disk. */
                if (error->code != ERROR_MAILBOX_FULL)
                        take_back_tally(d, w);
                if (d->job.request)
                        d->outcome = POST_MAILBOX_FULL;
        } else if (response && response->duplicate) {
                d->outcome = POST_DUPLICATE;
                webhook_refund(w);
        } else if (response)
                mail_wake(d->manager, d->job.account, hook_mailbox_name(d->job.hook_id).text, response->seq);

        answer(d, error);
}

static void on_stored(const StoreJob *job, const Error *error) {
        conclude(job->userdata, error);
}

static void submit(Delivery *d, Webhook *w) {
        Error error;

        d->job.operation = MAILBOX_POST;
        d->job.tally = EXCHANGE(w->unsaved, (PostTally) {});
        STRING_COPY(d->job.account, w->identity.account);
        STRING_COPY(d->job.machine, w->identity.machine);
        STRING_COPY(d->job.hook_id, w->identity.id);
        if (mail_submit(d->manager, &d->job, on_stored, d, &error) < 0)
                conclude(d, &error);
}

static void save(Manager *m, Webhook *w, bool only_losses) {
        for (PostOutcome outcome = 0; outcome < N_POST_OUTCOMES; outcome++)
                if (w->unsaved.n[outcome] > 0 && (!only_losses || post_outcome_is_loss(outcome))) {
                        Delivery *d = new0(Delivery, 1);

                        d->manager = m;
                        return submit(d, w);
                }
}

void webhooks_save(Manager *m, const Machine *owner) {
        Webhook *w;

        if (m->mail)
                TAILQ_FOREACH(w, &m->mail->webhooks.all, link)
                        if (!owner || hook_belongs_to(&w->identity, owner->account->name, owner->name))
                                save(m, w, false);
}

void webhooks_save_losses(Manager *m) {
        Webhook *w;

        TAILQ_FOREACH(w, &m->mail->webhooks.all, link)
                save(m, w, true);
}

void webhooks_forget(Manager *m, const char *account, const char *machine) {
        TAILQ_FOREACH_SAFE(w, &m->mail->webhooks.all, link)
                if (hook_belongs_to(&w->identity, account, isempty(machine) ? w->identity.machine : machine))
                        webhooks_remove(&m->mail->webhooks, w);
}

int webhook_vouch(Webhook *w, Exchange *x, Error *error) {
        const Account *account =
                INDEX_FIND(&x->manager->router.accounts_by_name, w->identity.account, Account, name);

        if (account && !w->tally)
                w->tally = tally_new(account->tally);
        return w->tally ? exchange_charge(x, w->tally, error) : 0;
}

static void judge(Delivery *d) {
        Buffer *body = call_input(d->x->call);
        usec_t now = clock_now(CLOCK_MONOTONIC);
        Webhook *w;

        d->x->on_input = NULL;
        exchange_wait(d->x, 0, NULL);
        d->outcome = post_judge(&d->post, &d->manager->mail->webhooks, now, &w);
        if (d->outcome == POST_UNAUTHENTICATED)
                return answer(d, NULL);

        if (d->outcome == POST_ACCEPTED) {
                mailbox__envelope__init(&d->envelope);
                d->envelope.content_type = d->content_type;
                d->envelope.event = d->event;
                d->envelope.delivery_id = d->id;
                d->envelope.payload.len = body->size;
                d->envelope.payload.data = (uint8_t *) buffer_take_string(body);
                d->job.request = &d->envelope;
        }
        d->retry_after = webhook_delay(w, now);
        /* If that fails, the sender stays a stranger. */
        (void) webhook_vouch(w, d->x, &(Error) {});
        submit(d, w);
}

/* The body stays in the call's input, where it counts against a stranger's allowance. */
static void on_body(Exchange *x) {
        Buffer *body = call_input(x->call);
        Delivery *d = x->userdata;
        bool did_fit = d->post.size <= POST_SIZE_MAX;

        post_feed(&d->post, bytes_skip(buffer_bytes(body), d->n_fed));
        if (d->post.size > POST_SIZE_MAX)
                buffer_done(body);
        d->n_fed = body->size;

        if (call_input_ended(x->call) || !post_wants_more(&d->post))
                judge(d);
        else if (did_fit && d->post.size > POST_SIZE_MAX)
                call_allow_body(x->call, SIGNED_SIZE_MAX);
}

static void on_body_overdue(Exchange *x) {
        delivery_end(x->userdata, &too_slow);
}

static const char *header(const Exchange *x, const char *name) {
        return strempty(call_header(x->headers, name));
}

static void keep_printable(const char *value, char ret[static HEADER_SIZE]) {
        string_copy(ret, HEADER_SIZE, value);
        for (char *c = ret; *c != '\0'; c++)
                if (*c < ' ' || *c > '~')
                        *c = '?';
}

static int serve_post(Exchange *x, const void *request, Error *error) {
        const char *segment = x->path + strlen(ROUTE_PREFIX),
                   *delivery_id = header(x, isempty(header(x, "x-github-delivery")) ? "idempotency-key" :
                                                                                      "x-github-delivery");
        _cleanup_free_ char *id = xstrndup(segment, strcspn(segment, "?"));
        Delivery *d = x->userdata = new0(Delivery, 1);

        *d = (Delivery) { x->manager, x };
        post_begin(&d->post, &x->manager->mail->webhooks, id, x->headers->authorization,
                   header(x, "x-hub-signature-256"));
        keep_printable(header(x, "content-type"), d->content_type);
        keep_printable(header(x, "x-github-event"), d->event);
        keep_printable(delivery_id, d->id);
        if (!isempty(delivery_id))
                d->job.delivery = sha256(bytes_from_string(delivery_id));

        x->on_input = on_body;
        exchange_wait(x, BODY_TIMEOUT, on_body_overdue);
        return 0;
}

const ApiMethod webhook_methods[] = {
        { NULL, "POST " ROUTE_PREFIX "{id}", NULL, ANYONE, serve_post, .is_raw = true },
        {},
};
