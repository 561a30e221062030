#pragma once

#include "net/grpc-private.h"

/* Connections that bytes reach without a socket or TLS. Link with --wrap=dialer_new, and nothing is dialled.
 */

sd_event *unplugged_event(void);
/* Gives the connection that was dialled last, once. Runs the loop until there is one. */
Connection *unplugged_await_dial(void);
/* As if @http2 had been received. What the connection sends is dropped. Returns false if it has to close. */
bool unplugged_feed(Connection *connection, Bytes http2);
/* As if @data had arrived on @call. */
void unplugged_feed_call(Call *call, Bytes data);
