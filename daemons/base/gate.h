#pragma once

#include "base/clock.h"
#include "base/database.h"

/* Holds back what a daemon is about to say or do until the writes before it are synced. All that is ready in
 * one turn of the loop shares one commit. Writes that nothing waits for are committed within a few seconds.
 */
typedef struct Gate Gate;

/* Called exactly once, in order. With an @error the writes were lost: clean up, and act on nothing. */
typedef void (*GateRelease)(void *payload, const Error *error);

/* After a full disk, @on_rollback must reload what is in memory from the database. Any other failure ends
 * the loop. */
Gate *gate_new(sd_event *event, Database *db, void (*on_rollback)(void *userdata), void *userdata);
/* Commits what is pending, unless a commit has failed for good. */
Gate *gate_free(Gate *gate);

void gate_hold(Gate *gate, GateRelease release, void *payload);
/* The same for what is in no hurry: it waits for a commit, but does not ask for one. */
void gate_hold_lazily(Gate *gate, GateRelease release, void *payload);
/* Commits now. Returns NULL, or what went wrong. */
const Error *gate_flush(Gate *gate);
/* For @on_rollback: drops what has been written and held since the failure. */
void gate_discard(Gate *gate);
