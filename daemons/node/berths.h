#pragma once

#include "base/repository.h"
#include "node/manager.h"

/* What an agent has on this node from turn to turn, and the disk space that takes. */
typedef struct Berth {
        char agent_id[AGENT_ID_SIZE];
        /* Its workspace is a git repository. The rest is empty if that started with no files. */
        bool has_checkout, is_shared, returns_edits;
        char mirror[RANDOM_ID_SIZE], commit[COMMIT_SIZE];
        /* The repository's canonical name, and where its branch is pushed, if anywhere. */
        char name[1024], push_url[1024];
        /* What the node has put at the origin, if anything. */
        char pushed_commit[COMMIT_SIZE];
        /* Its files were deleted to make room. */
        bool is_evicted;
} Berth;

/* Without a stored one, gives a blank one and false. */
bool berth_load(Manager *m, const char *agent_id, Berth *ret);
void berth_save(Manager *m, const Berth *berth);
void berth_delete(Manager *m, const char *agent_id);
/* A turn has ended. */
void berth_note_outcome(Manager *m, const char *agent_id, const Worker__Outcome *outcome);

void berth_note_push(Manager *m, const char *agent_id, const char *commit);

char *mirror_path(const Manager *m, const char *key);
void mirror_note_size(Manager *m, const char *key, uint64_t disk_bytes);

/* Evicts what it takes to get under the cap and over the floor. Fails if the disk stays too full: under the
 * floor or, for a new agent, over the cap.
 */
int berths_make_room(Manager *m, bool is_for_new_agent, Error *error);
