#pragma once

#include "relay/manager.h"

/* Accepts connections, authenticates each call, and hands it to its method. */
int server_start(Manager *m, Error *error);
void server_stop(Manager *m);

/* Of every message that the relay reads, as opposed to those that it forwards. */
#define REQUEST_SIZE_MAX KIB

extern const Error unknown_key;
/* What to tell a client whose message frame_take() gave @result for. */
const Error *bad_message(int result);
