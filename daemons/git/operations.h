#pragma once

#include "base/error.h"
#include "git.pb-c.h"

/* What a Reply is made from. */
typedef struct Outcome {
        char *name, *commit;
        char **missing_tips;
} Outcome;

int prepare(const Git__Request *request, Outcome *outcome, Error *error);
int push(const Git__Request *request, Error *error);
int check_repository(const Git__Request *request, Error *error);
int check_credential(const Git__Request *request, Error *error);
