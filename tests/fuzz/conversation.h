#pragma once

#include "hub-rig.h"

/* A hub whose node n0 has one turn running and one dispatched, with a third in the queue. Ids are the same
 * each time, so that an input can name them. */
HubRig *conversation_start(void);
/* Plays a conversation out, and makes a seed of each side's messages at each point. */
void conversation_make_seeds(bool to_hub);
/* The next well-formed message of @frames, or NULL. */
Message *conversation_next(Buffer *frames);
/* Whatever was said, both sides must fall quiet, and must be able to load what they stored. */
void conversation_end(HubRig *rig);
