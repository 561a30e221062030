#pragma once

#include "node/berths.h"

/* Frames a worker's job: the hub's task, and what the operator has decided about it. With @recovery and no
 * @dispatch, the job is to save the edits of a turn whose worker died. */
int job_pack(const Manager *m, const Turn *turn, const Berth *berth, const Channel__Dispatch *dispatch,
             const Worker__Outcome *recovery, Buffer *out, Error *error);
bool berth_has_cache(const Manager *m, const Berth *berth);
