#pragma once

#include "nfltrctl/client.h"

/* Waits for one agent, prints its answer, acknowledges it, and returns the exit status. */
int wait_for_answer(Client *hub, const Cli *cli, const char *hub_id, const char *agent_id, Error *error);
/* The same for the turn in @started, a result of spawn_agent or send_message. The agent's earlier
 * completions that nobody has had are printed first. */
int wait_for_turn(Client *hub, const Cli *cli, const char *hub_id, Json *started, Error *error);

/* The id that @typed is, or is a unique prefix of. */
int agent_find(Client *hub, const char *typed, char ret[static NAME_SIZE], Error *error);
/* Gives the agent as Agent.Show has it. */
int agent_show(Client *hub, const char *agent, Json **ret, Error *error);
/* Appends the exact bytes of the answer to @out, and makes @completion hold all of its text. */
int completion_fetch_answer(Client *hub, Json *completion, Buffer *out, Error *error);
/* A heading, the error if any, and the answer. */
void completion_print(Json *completion, Bytes answer);
char *usage_describe(Json *usage);
/* With @ends_line, a text that lacks its last newline gets one. */
void print_answer(Bytes answer, bool ends_line);
