#pragma once

#include "world.h"

/* What goes on at a node outside its daemon: the launcher, the workers and their files. */

typedef enum WorkerFault {
        WORKER_KILL,
        WORKER_FREEZE,
} WorkerFault;

void workers_on_death(Host *node, Death how);
/* Picks one of the node's workers, if it has any. */
void workers_hurt(Host *node, WorkerFault fault, usec_t until);
void launcher_freeze(Host *node, usec_t until);
bool launcher_is_frozen(Host *node);
/* The node's state directory is gone. Its workers go on. */
void workers_wipe(Host *node);
/* Whether any worker or file is left. */
bool workers_remain(const Host *node);
void workers_done(void);

/* node.c: what an operator or logind does to a running node */
/* Returns true once that is stored. */
bool node_set_draining(Host *node, bool is_draining);
void node_abort(Host *node);
/* Whether it holds a look that its launcher could have answered. */
bool node_is_inspecting(Host *node);
void node_set_asleep(Host *node, bool is_asleep);
