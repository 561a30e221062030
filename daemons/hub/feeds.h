#pragma once

#include "hub/hooks.h"
#include "hub/manager.h"
#include "net/request.h"

/* A feed keeps one hook in step with the relay: it registers, pulls, acknowledges, and at last revokes it.
 */

/* Gets the hook once the relay has it, or else an error. */
typedef void (*HookReady)(Manager *m, const Hook *hook, const Error *error, void *userdata);

/* EngineActions.hooks_changed */
void feeds_poke(void *userdata);
/* If the relay does not take the hook, it is revoked. */
void feeds_await(Manager *m, const Hook *hook, HookReady on_ready, void *userdata);
/* The relay must be up. The response is a Mailbox__ListHooksResponse. */
Request *feeds_list(Manager *m, ResponseHandler handler, void *userdata);

void feeds_relay_up(Manager *m);
/* The model has been loaded again, after a commit that failed. */
void feeds_reset(Manager *m);
void feeds_done(Manager *m);
