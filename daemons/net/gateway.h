#pragma once

#include "net/grpc.h"

/* Stands in for nghttp2 on a server's connection that speaks HTTP/1.1. Each request becomes a Call, one at a
 * time, so handlers and limits are the same for both versions. No I/O: what it sends goes to c->unsent. */
typedef struct Gateway Gateway;

Gateway *gateway_new(Connection *connection);
Gateway *gateway_free(Gateway *gateway);

/* HTTP/1.1 has no windows. While this is false the socket is not read, which holds the client back. */
bool gateway_wants_input(const Gateway *gateway);
void gateway_receive(Gateway *gateway, Bytes input);

/* These concern the current call. Status 100 may go before the answer. After 101, which needs the
 * whole request first, the call's input begins again, and bytes pass both ways as they are. */
void gateway_respond(Gateway *gateway, unsigned status, const char *const *fields);
/* Takes its backlog. After the end of that, goes on to the next request. */
void gateway_send(Gateway *gateway);
/* Closes it, and with it the connection. */
void gateway_cut(Gateway *gateway);

typedef enum GatewayState {
        GATEWAY_OPEN,
        /* The last answer has been handed out. */
        GATEWAY_ANSWERED,
        /* The same, but the client may still be sending. */
        GATEWAY_ANSWERED_EARLY,
        GATEWAY_CUT,
} GatewayState;

GatewayState gateway_state(const Gateway *gateway);
/* Whether nothing but the end of the connection tells the client that its answer is whole. */
bool gateway_answers_by_closing(const Gateway *gateway);
