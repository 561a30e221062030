#pragma once

#include "node/berths.h"

/* Gets a new agent's repository into a mirror: from its origin, the operator's checkout, or the hub's
 * bundles. */
typedef struct Preparation Preparation;

/* Gets a berth or an error, and must free the preparation. Never called from within preparation_start(). */
typedef void (*PreparationHandler)(const Berth *berth, const Error *error, void *userdata);

/* Fills in @ret's description. Returns 1 if it takes a preparation to complete it. */
int berth_plan(const Manager *m, const Turn *turn, const Channel__Workspace *workspace, Berth *ret,
               Error *error);

/* @workspace must outlive it. */
Preparation *preparation_start(Manager *m, Turn *turn, const Channel__Workspace *workspace,
                               const Berth *plan, PreparationHandler handler, void *userdata);
Preparation *preparation_free(Preparation *p);

/* The hub has a new channel, and what was asked on the old one is lost. */
void preparation_resume(Preparation *p);
void preparation_take_piece(Preparation *p, const Channel__BundlePiece *piece);
