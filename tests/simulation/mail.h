#pragma once

#include "world.h"

/* mail.c: the relay's mailboxes, as far as others need them. */

/* Posts @item as a hook's body and delivery id, from the relay's own loop. It may call @on_accepted. */
void mail_post(const char *hook_id, char item, void (*on_accepted)(char item));
bool mail_is_empty(void);

/* For relay.c */
struct Manager;
struct MailboxJob;
int mail_start(struct Manager *m, Error *error);
void mail_stop(struct Manager *m);
int mail_run(struct MailboxJob *job, Error *error);
