/* The method AppendStream. It reads on only while little waits for the store or for the client. */

#include "relay/mailbox-service.h"

#define IN_STORE_MAX 64
#define BYTES_IN_STORE_MAX MIB
#define BACKLOG_MAX (64 * KIB)

typedef struct AppendStream {
        Exchange *x;
        size_t n_in_store, n_bytes_in_store;
        /* Of the input that is there. */
        size_t n_credited;
        /* Why it reads no further. The answers that are due go first. */
        Error failure;
} AppendStream;

static void advance(Exchange *x);

static void answer(Call *call, const Mailbox__AppendResponse *response, const Error *error) {
        Mailbox__AppendResponse refused = MAILBOX__APPEND_RESPONSE__INIT;
        Mailbox__Refusal refusal = MAILBOX__REFUSAL__INIT;

        if (error) {
                refusal.code = (char *) error_name(error->code);
                refusal.message = (char *) error->message;
                refused.outcome_case = MAILBOX__APPEND_RESPONSE__OUTCOME_REFUSAL;
                refused.refusal = &refusal;
        }
        call_send(call, error ? &refused : response);
}

static MailboxJob *job_free(MailboxJob *job) {
        proto_free(job->request);
        proto_free(job->response);
        return mfree(job);
}

static void on_appended(const StoreJob *job, const Error *error) {
        AppendStream *s = job->userdata;

        s->n_in_store--;
        s->n_bytes_in_store -= mailbox_job_size(job->mail);
        mail_note_append(s->x->manager, job->mail, error);
        if (s->x->call)
                answer(s->x->call, job->mail->response, error);
        job_free(job->mail);
        advance(s->x);
}

/* Returns 0 if there is no whole request. */
static int submit_next(AppendStream *s, Error *error) {
        Call *call = s->x->call;
        Buffer *input = call_input(call);
        size_t before = input->size;
        void *request;

        int r = frame_take(input, PAYLOAD_SIZE_MAX + REQUEST_SIZE_MAX, &mailbox__append_request__descriptor,
                           &request);
        if (r < 0 || (r == 0 && before > 0 && call_input_ended(call))) {
                *error = r == -EMSGSIZE ? payload_too_large : *bad_message(r);
                return -EBADMSG;
        }

        /* A request may be larger than the window, so a part of one earns credit too. */
        size_t n_taken = before - input->size, n_seen = MAX(r == 0 ? before : n_taken, s->n_credited);

        call_credit(call, n_seen - s->n_credited);
        s->n_credited = n_seen - n_taken;
        if (r == 0)
                return 0;

        MailboxJob *job = new0(MailboxJob, 1);

        *job = mail_job(s->x, MAILBOX_APPEND, request);
        s->n_bytes_in_store += mailbox_job_size(job);
        if (mail_submit(s->x->manager, job, on_appended, s, error) < 0) {
                job_free(job);
                return -EBUSY;
        }
        s->n_in_store++;
        return 1;
}

static bool may_read(const AppendStream *s) {
        return s->x->call && s->failure.code == ERROR_NONE && s->n_in_store < IN_STORE_MAX &&
               s->n_bytes_in_store < BYTES_IN_STORE_MAX && call_backlog(s->x->call) < BACKLOG_MAX;
}

static void advance(Exchange *x) {
        AppendStream *s = x->userdata;

        while (may_read(s) && submit_next(s, &s->failure) > 0)
                ;

        bool has_failed = s->failure.code != ERROR_NONE;
        if (s->n_in_store == 0 &&
            (!x->call || has_failed || (call_input_ended(x->call) && call_input(x->call)->size == 0))) {
                exchange_end(x, NULL, has_failed ? &s->failure : NULL, 0, NULL);
                free(s);
        }
}

static void on_sent(Exchange *x, size_t n) {
        advance(x);
}

int serve_append_stream(Exchange *x, const void *request, Error *error) {
        AppendStream *s = x->userdata = new0(AppendStream, 1);

        s->x = x;
        x->on_input = advance;
        x->on_sent = on_sent;
        call_hold_credit(x->call);
        exchange_wait(x, USEC_INFINITY, advance);
        return 0;
}
