#pragma once

#include "hub/owner.h"
#include "net/request.h"
#include "relay.pb-c.h"

/* What the owner's files share. */

/* A request to the relay. @call is NULL if nobody waits for it. */
typedef struct Errand {
        Manager *manager;
        sd_bus_message *call;
        /* An invitation's token. A revocation uses only its name, and a script's key the secret too. */
        Token token;
        bool was_known;
        uint32_t n_uses;
        usec_t ttl;
        /* NULL is Empty. */
        const ProtobufCMessageDescriptor *response_type;
} Errand;

void errand_start(const Errand *template, const char *path, const void *request, ResponseHandler handler);
void errand_free(Errand *errand);
DEFINE_CLEANUP(Errand *, errand_free)

int require_owner(const Manager *m, Error *error);
int require_relay(const Manager *m, Error *error);
/* For what the owner does to another machine. */
int check_request(const Manager *m, const char *typed, char name[static NAME_SIZE], Error *error);
bool find_enrolled_key(Manager *m, const char *name, Key *ret);
bool name_is_taken(Manager *m, const char *name);
void revoke_at_relay(Manager *m, sd_bus_message *call, const char *name, bool was_known);

/* Returns whether the store had such a key. */
bool script_keys_revoke(Manager *m, const char *name);
/* Revokes again what the relay has taken back. */
void script_keys_review(Manager *m);

/* Unless it fails, @call is answered, if there is one. */
int owner_revoke(Manager *m, const char *name, const char *uid, sd_bus_message *call, Error *error);
