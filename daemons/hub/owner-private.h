#pragma once

#include "hub/owner.h"
#include "net/request.h"
#include "relay.pb-c.h"

/* What the owner's files share. */

/* A request to the relay. @call is NULL if nobody waits for it. */
typedef struct Errand {
        Manager *manager;
        sd_bus_message *call;
        /* An invitation's token. A revocation uses only its name. */
        Token token;
        bool was_known;
        uint32_t n_uses;
        usec_t ttl;
} Errand;

void errand_start(const Errand *template, const char *path, const void *request, ResponseHandler handler);
void errand_free(Errand *errand);
DEFINE_CLEANUP(Errand *, errand_free)
Request *owner_ask_relay(Manager *m, const char *path, const void *request, ResponseHandler handler,
                         void *userdata);

int require_owner(const Manager *m, Error *error);
int require_relay(const Manager *m, Error *error);
/* For what the owner does to another machine. */
int check_request(const Manager *m, const char *typed, char name[static NAME_SIZE], Error *error);
bool find_enrolled_key(Manager *m, const char *name, Key *ret);
/* Unless it fails, @call is answered, if there is one. */
int owner_revoke(Manager *m, const char *name, const char *uid, sd_bus_message *call, Error *error);
