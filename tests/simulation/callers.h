#pragma once

#include "audit.h"

/* Whoever uses a hub. These do not show the hub's types, which clash with the node's. */

/* jobs.c: spawns, messages and stops, at times that the seed decides. Returns those times. */
size_t jobs_plan(usec_t window, usec_t ret_times[static JOBS_MAX]);
bool jobs_are_done(void);
/* Empty if the job that it has picked has no agent yet. */
const char *jobs_pick_agent(Host **ret_hub);
/* After a restore nobody repeats what they had asked before. */
void jobs_forget(Host *hub);

/* readers.c */
void readers_reset(void);
/* The hub is a new process, and no call to the old one will return. */
void readers_restart(Host *hub);
/* There may be something new to read. */
void readers_start(Host *hub);
void readers_disconnect(Host *hub);
/* Ends one reader's connection, or has another session ask for the hub id. */
void readers_disturb(Host *hub);

/* triggers.c: a hook and schedules. A restore excuses them from their audit. */
void triggers_plan(usec_t window);
void triggers_read(Host *hub);
void triggers_restart(Host *hub);
void triggers_excuse(Host *hub);
bool triggers_are_done(void);
void triggers_conclude(void);

/* watchers.c: monitors, in one seed of four. A restore excuses them from most of their audit. */
void watchers_plan(usec_t window);
void watchers_read(Host *hub);
void watchers_restart(Host *hub);
void watchers_excuse(Host *hub);
bool watchers_are_done(void);

/* observer.c: presence, in one seed of four. */
void observer_plan(void);
bool observer_is_up_to_date(void);

/* inspectors.c: looks into workspaces, some while after those times. */
void inspectors_plan(const usec_t *times, size_t n_times);
void inspectors_disconnect(Host *hub);
void inspectors_restart(Host *hub);
bool inspectors_are_done(void);

/* hub.c */
bool hub_is_idle(const Host *hub);
/* The ids and attempts of the turns that are with a node which has not announced its absence. */
char **hub_placed_turns(const Host *hub);
