#pragma once

#include "base/database.h"
#include "member/channel.h"

/* What the two rigs share. They fail by aborting, so that the fuzzers can use them too. */

/* A state directory whose databases are in memory, each private to its connection. */
static inline const char *rig_memory_directory(void) {
        static bool is_configured;

        if (!EXCHANGE(is_configured, true))
                (void) sqlite3_config(SQLITE_CONFIG_URI, 1);
        return "file::memory:?file=";
}

void rig_check(int result, const Error *error);
void rig_commit(Database *db);
/* The oldest message on @wire, or NULL. */
Message *rig_take(Buffer *wire);
