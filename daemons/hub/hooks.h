#pragma once

#include "hub/engine.h"
#include "mailbox.pb-c.h"

/* The engine's rules for hooks. What an envelope causes shares a commit with the cursor that passes it, so
 * the relay may hand it out any number of times. */

#define HOOKS_MAX 100
#define HOOK_BODY_SIZE_MAX (64 * KIB)

/* From clients. @definition has passed the schema of create_hook. */
int engine_create_hook(Engine *e, Hub *hub, Json *definition, Hook **ret, Error *error);
int engine_find_hook(const Engine *e, const Hub *hub, const char *typed, Hook **ret, Error *error);
void engine_revoke_hook(Engine *e, Hook *hook);

static inline bool hook_is_github(const Hook *hook) {
        return json_string_is(hook->definition, "auth", "github");
}

/* It follows from the machine's key, so no store holds it. */
void hook_secret(const Engine *e, const Hook *hook, char ret[static KEY_HEX_SIZE]);
/* Whether this hub has made the id, perhaps since the backup that it was restored from. */
bool hook_id_is_ours(const Engine *e, const char *id);
/* How many envelopes it can take now. The rest wait at the relay. */
size_t hook_room(const Engine *e, const Hook *hook);

/* From the relay */
void engine_hook_registered(Engine *e, Hook *hook, const char *url);
void engine_hook_pulled(Engine *e, Hook *hook, const Mailbox__PullResponse *response);
/* These may free @hook. */
void engine_hook_missing(Engine *e, Hook *hook);
void engine_hook_refused(Engine *e, Hook *hook, const Error *why);
