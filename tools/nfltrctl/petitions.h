#pragma once

#include "nfltrctl/client.h"

/* What waits for the owner, as `answer`, `approve` and `status` show it. */

int petitions_fetch(Client *hub, Json **ret, Error *error);
/* Gives the questions, or else the approvals. With an @id, which may be a prefix, just that one. */
int petitions_select(Json *listing, bool wants_questions, const char *id, Json **ret, Error *error);
void petition_print(Json *petition);
