#pragma once

#include "nfltrctl/client.h"

/* Waits for the turn in @started, a result of spawn_agent or send_message, prints its answer, acknowledges
 * it, and returns the exit status. The agent's earlier completions that nobody has had are printed first. */
int wait_for_turn(Client *hub, const Cli *cli, const char *hub_id, Json *started, Error *error);

int call_wait(Client *hub, const char *hub_id, char *const *agent_ids, bool is_until_idle, usec_t timeout,
              Json **ret, Error *error);
/* Flushes what has been printed of them first. */
int acknowledge(Client *hub, const char *hub_id, Json *completions, Json *events, Error *error);
