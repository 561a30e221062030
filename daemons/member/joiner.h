#pragma once

#include "base/bus.h"
#include "member/join.h"

typedef struct Member Member;

/* Decides what a token means for this machine, and makes the attempts: one for a caller who waits, or as
 * many as it takes, across restarts. */
typedef struct Joiner {
        JoinPlan plan;
        Join *attempt;
        sd_bus_message *call;
        /* Who has asked, for the journal. It is not kept across a restart. */
        char uid[NAME_SIZE];

        bool is_persistent;
        sd_event_source *timer;
        unsigned n_failures;
        /* Why the last persistent attempt failed. */
        Error problem;
} Joiner;

/* Takes up what was under way when the daemon last stopped. */
void joiner_resume(Member *member);
void joiner_done(Joiner *joiner);

/* Returns true if the move is news, and is now under way. */
bool joiner_follow(Member *member, const Token *move);
/* For the owner: goes to the relay that gave @token, and answers @call with the token for the others. */
int joiner_move_owner(Member *member, sd_bus_message *call, const char *token);

int joiner_method_join(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int joiner_method_start(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
