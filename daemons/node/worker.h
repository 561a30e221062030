#pragma once

#include "node/manager.h"

/* A turn's worker as the node sees it. */

/* Finds the workers of the ledger's turns, and deletes all other files. */
void workers_adopt(Manager *m);
/* Lets go of every worker, and leaves it running. */
void workers_release(Manager *m);
/* A channel can take more. */
void workers_resume(Manager *m);

/* The ledger's actions. The void pointers are the Manager. */
void worker_prepare(void *userdata, Turn *turn, const Channel__Dispatch *dispatch);
void worker_launch(void *userdata, Turn *turn);
void worker_steer(void *userdata, Turn *turn, const Worker__Steer *message);
void worker_take_verdict(void *userdata, Turn *turn, const Worker__Verdict *verdict);
void worker_take_bundle_piece(void *userdata, Turn *turn, const Channel__BundlePiece *piece);
void worker_watch(void *userdata, Turn *turn, uint64_t after_event);
void worker_pull(void *userdata, Turn *turn, const Channel__Pull *pull);
void worker_stop(void *userdata, Turn *turn);
void worker_kill(void *userdata, Turn *turn);
void worker_forget(void *userdata, Turn *turn);
