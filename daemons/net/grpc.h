#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "net/tally.h"
#include "net/tls.h"

/* gRPC on HTTP/2 on TLS, for both ends. Handlers run outside nghttp2, so they may call anything here.
 * A server also takes plain HTTP/2 and HTTP/1.1 requests. Each is a Call too, whose bytes are not framed.
 * Its input is the body, which has ended only if it is whole. "Expect: 100-continue" is met after
 * on_request, unless that has answered. */
typedef struct Connection Connection;
typedef struct Call Call;

#define RELAY_SERVICE "nfltr.relay.v1.Relay"
#define RELAY_METHOD(name) "/" RELAY_SERVICE "/" name
#define RELAY_PROTOCOL_VERSION 1
#define HEARTBEAT_INTERVAL (10 * USEC_PER_SEC)

/* What a peer may send on one stream before it has to wait for credit. */
#define STREAM_WINDOW (512 * KIB)
#define STREAMS_MAX 4096

/* The request headers that nfltr reads or sends. */
typedef struct CallHeaders {
        const char *path;
        const char *authorization;
        const char *target;
        const char *call;
        /* Only as a server gets them. */
        const char *method;
        Bytes fields;
} CallHeaders;

/* For a server, during on_call or on_request: any header, by its name in lower case, or NULL. Like those
 * above, it may have 16 KiB and need not be UTF-8. */
const char *call_header(const CallHeaders *headers, const char *name);

typedef struct ConnectionHandler {
        /* For a server. It must give @call a handler, or finish it. */
        void (*on_call)(Call *call, const CallHeaders *headers, void *userdata);
        /* After the on_close of every call. The connection is freed next. */
        void (*on_close)(const Error *error, void *userdata);
        /* For a server: like on_call, for a request that is not gRPC. Without it those get 415. */
        void (*on_request)(Call *call, const CallHeaders *headers, void *userdata);
} ConnectionHandler;

Connection *connection_accept(sd_event *event, int fd, SSL_CTX *context, const ConnectionHandler *handler,
                              void *userdata);
/* Calls can be started at once. */
Connection *connection_dial(sd_event *event, const RelayAddress *address, const ConnectionHandler *handler,
                            void *userdata);
/* Sends what can be sent without waiting, closes every call with @error and frees the connection, all as
 * soon as none of its handlers is running. Its own on_close is not called. Once the loop has finished, a
 * client without an @error first waits up to a second for the calls that it has ended. */
Connection *connection_close(Connection *connection, const Error *error);
/* When the peer last sent a header or message, by steady_now(). Pings do not count: proxies answer them.
 * While TCP is being dialled, which has time limits of its own, it is now. */
usec_t connection_last_heard(const Connection *connection);
/* Whether the peer's host has received all that there is to send. */
bool connection_is_flushed(const Connection *connection);
/* For a client that has had an answer. */
X509 *connection_peer_certificate(const Connection *connection);
/* For a server: the client's IPv4 address or IPv6 /64, as text. */
const char *connection_origin(const Connection *connection);
/* For a server that has had a request: the name that the client asked for in TLS, or NULL. */
const char *connection_server_name(const Connection *connection);
/* Once. Until then a server's client is a stranger, who may send very little. */
void connection_charge(Connection *connection, Tally *machine);

typedef struct CallHandler {
        /* call_input() has grown, or the peer has sent all it will. */
        void (*on_input)(Call *call, void *userdata);
        /* Optional. @n bytes have left the backlog. */
        void (*on_sent)(Call *call, size_t n, void *userdata);
        /* The call is gone. @error is NULL only after a gRPC status of OK. */
        void (*on_close)(const Error *error, void *userdata);
} CallHandler;

Call *call_start(Connection *connection, const CallHeaders *headers, const CallHandler *handler,
                 void *userdata);
void call_set_handler(Call *call, const CallHandler *handler, void *userdata);
/* From on_call, or after call_start(). The charge lasts until the status has been sent. */
void call_charge(Call *call, Tally *machine);
/* NULL unless it is charged. */
Tally *call_tally(const Call *call);
/* Its handler now holds @size bytes of its input, which are charged with it. That may cut it or another. */
void call_keep(Call *call, size_t size, bool has_moved);
/* For a server. From now on its connection is served before those that only move data. */
void call_make_urgent(Call *call);
/* For a server, whose handler keeps none of it: even a stranger may send a body of @size. */
void call_allow_body(Call *call, size_t size);

/* The handler must consume this or end the call, since credit is returned as bytes arrive. */
Buffer *call_input(Call *call);
bool call_input_ended(const Call *call);
/* Whether its client will send more without an invitation. In HTTP/2 some do not wait for one. */
bool call_is_body_coming(const Call *call);
/* For bulk data over a long way: the peer may send this much before it waits, in place of STREAM_WINDOW.
 * A client calls it once the server has answered. */
void call_widen_window(Call *call, size_t size);
/* For a plain request that holds credit, and will return it soon. If it is alone on its connection, TCP
 * holds its client back in place of a window, as in HTTP/1.1. curl 7.88 spins while it waits for a window.
 */
void call_lift_window(Call *call);
/* From now on only call_credit() lets the peer send more. Call it from on_call. */
void call_hold_credit(Call *call);
/* The first one, even of 0, also sends "100 Continue" to a client that waits for it. */
void call_credit(Call *call, size_t n);

/* Starts the answer to a plain request. @fields has names and values in turn, and ends with NULL; a NULL
 * value leaves its name out. The body, which a HEAD does not get, follows by call_forward(), and
 * call_finish() ends it. */
void call_respond(Call *call, unsigned status, const char *const *fields);

void call_send(Call *call, const void *message);
/* Moves all of @bytes, which are framed already, to the backlog. */
void call_forward(Call *call, Buffer *bytes);
/* The same for a copy. */
void call_write(Call *call, Bytes bytes);
size_t call_backlog(const Call *call);
/* A client has sent all it will. */
void call_end_output(Call *call);

/* After any of these the call is no longer the caller's, and its handler hears nothing more. */
/* A server sends its backlog, then the status. NULL is OK, and the only way to finish a plain request. */
Call *call_finish(Call *call, const Error *error);
/* The whole answer to a plain request. */
Call *call_finish_with_text(Call *call, unsigned status, const char *text);
/* A client ends its output cleanly if nothing is stuck there, and cancels otherwise. */
Call *call_release(Call *call);
Call *call_cancel(Call *call);
