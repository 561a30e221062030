#pragma once

#include "base/metrics.h"
#include "relay/api.h"

/* The loop's side of mailboxes and webhooks. It turns exchanges into jobs for the store, and keeps the pulls
 * that wait. */
typedef struct MailService {
        Webhooks webhooks;
        Index watches;
        sd_event_source *sweep_timer;
        MailboxJob sweep;

        uint64_t n_appended, n_duplicates, n_refused, n_delivered, n_acked, n_waiting;
        PostTally posts;
} MailService;

extern const ApiMethod mailbox_methods[], webhook_methods[];

MailService *mail_service_new(Manager *m);
MailService *mail_service_free(MailService *service);
void mail_add_metrics(const Manager *m, Metrics *out);

/* Hands the store what the hooks of @owner have counted, or with NULL all hooks. */
void webhooks_save(Manager *m, const Machine *owner);
/* The store has removed this machine or, for an empty @machine, the account. */
void webhooks_forget(Manager *m, const char *account, const char *machine);

/* For the service's own files. */

/* The job of an exchange's caller. It borrows @request. */
MailboxJob mail_job(const Exchange *x, MailboxOperation operation, void *request);
/* @on_done is called unless this fails. */
int mail_submit(Manager *m, MailboxJob *job, void (*on_done)(const StoreJob *, const Error *),
                void *userdata, Error *error);
/* Counts an append that is over, and wakes the pulls that wait for it. */
void mail_note_append(Manager *m, const MailboxJob *job, const Error *error);
/* The mailbox has a new envelope. With UINT64_MAX it is gone. */
void mail_wake(Manager *m, const char *account, const char *mailbox, uint64_t seq);
int serve_append_stream(Exchange *x, const void *request, Error *error);
void webhooks_save_losses(Manager *m);
/* Lets whoever has shown the hook's secret keep its connection, unless the hook has too many. */
int webhook_vouch(Webhook *w, Exchange *x, Error *error);

extern const Error wrong_hook_secret;
