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

#define MAILBOX_METHOD(name) "/nfltr.mailbox.v1.Mailboxes/" name
#define FEED_ANSWER_TIMEOUT (40 * USEC_PER_SEC)

/* Calls of mailbox.proto, where @id is a hook's. The relay must be up. */
Request *feeds_pull(Manager *m, const char *id, uint64_t after_seq, uint32_t n_max, bool waits,
                    ResponseHandler handler, void *userdata);
Request *feeds_acknowledge(Manager *m, const char *id, uint64_t seq, ResponseHandler handler,
                           void *userdata);
Request *feeds_revoke(Manager *m, const char *id, ResponseHandler handler, void *userdata);
Request *feeds_list(Manager *m, ResponseHandler handler, void *userdata);

void feeds_relay_up(Manager *m);
/* The model has been loaded again, after a commit that failed. */
void feeds_reset(Manager *m);
void feeds_done(Manager *m);
