#pragma once

#include "base/error.h"

/* An agent has one Claude Code session, whose id follows from the agent's. */

/* Number 0 is the session's id. The others name the messages of a turn. */
char *session_uuid(const char *agent_id, unsigned turn, unsigned number);
/* Returns 1 if there is a session to resume, and 0 if it is yet to start. A lost one fails once. */
int session_find(const char *agent_id, Error *error);
/* After a turn. If the model has spoken there must be a transcript, even if there is none by now. */
void session_remember(const char *agent_id, bool model_spoke);
/* Deletes all of Claude Code's directory but the transcripts and the agent's notes. The rest is
 * configuration, which the agent may have written. */
int session_reset_configuration(const char *directory);
/* Discards a transcript that Claude Code could not resume. */
void session_forget(const char *agent_id);

#define SESSION_LOST_MESSAGE                                                                                \
        "The transcript of the agent's session is gone. The next message starts a new session in the same " \
        "workspace."
