#pragma once

#include <netinet/in.h>
#include <nghttp2/nghttp2.h>

#include "net/dialer.h"
#include "net/fields.h"
#include "net/gateway.h"
#include "net/grpc.h"

typedef enum Header {
        HEADER_HTTP_STATUS,
        HEADER_GRPC_STATUS,
        HEADER_GRPC_MESSAGE,
        HEADER_ERROR,
        _HEADER_MAX,
} Header;

struct Call {
        Connection *connection;
        TAILQ_ENTRY(Call) link, ready_link, holder_link;
        int32_t stream_id;
        const CallHandler *handler;
        void *userdata;

        /* The status that a client has got, or that a server is to send. */
        char *headers[_HEADER_MAX];
        /* A request's headers, until it is announced. */
        Buffer fields;
        Buffer input, output;
        size_t n_uncredited;
        bool holds_credit, input_ended, output_ended, has_responded;
        /* A request that is not gRPC, and one whose answer has no body. */
        bool is_plain, is_head;
        bool awaits_invitation;

        /* What nghttp2's callbacks noted for call_dispatch(). */
        bool is_ready, is_new, has_input, is_closed;
        size_t n_sent;

        Tally *tally;
        size_t n_held;
};

struct Connection {
        sd_event *event;
        const ConnectionHandler *handler;
        void *userdata;

        bool is_server;
        RelayAddress *address;
        Dialer *dialer;
        int fd;
        SSL *ssl;
        nghttp2_session *session;
        sd_event_source *io, *wake, *resume;

        /* HTTP/2 frames that TLS has not taken yet. */
        Buffer unsent;
        uint64_t n_bytes_sent;
        bool wants_write, is_corked;
        usec_t last_heard;

        TAILQ_HEAD(, Call) calls, ready;
        bool is_dispatching, is_broken, has_sent_goaway;
        Error *failure;
        size_t n_calls;

        /* What the peer has sent: in the current header block, in all those of the current record, and about
         * priorities. */
        size_t n_header_bytes, n_record_header_bytes, n_priorities;

        /* A server's. */
        bool knows_version;
        /* Until then, how much of HTTP/2's greeting has come. */
        uint8_t n_magic_bytes;
        /* If the version is HTTP/1.1. */
        Gateway *gateway;
        /* The gateway has held its client back. It has answered, and what still comes is thrown away. */
        bool is_paused, is_discarding;
        /* Plain requests that had a body to come. */
        size_t n_bodies;
        char origin[INET6_ADDRSTRLEN];
        Tally *tally;
        size_t n_held;
        bool is_waiting;
        unsigned queued_in_turn;
        TAILQ_ENTRY(Connection) waiting_link;

        /* A client's. */
        TAILQ_HEAD(, Connection) overflows;
        TAILQ_ENTRY(Connection) overflow_link;
        Connection *first;
        sd_event_source *silence;
};

/* Reads, dispatches and sends for a moment. It may free the connection. */
void connection_process(Connection *connection, bool is_readable);
/* Makes the connection send soon. */
void connection_wake(Connection *connection);

const nghttp2_session_callbacks *call_callbacks(void);
Call *call_new(Connection *connection);
/* Queues it for call_dispatch(). */
void call_mark_ready(Call *call);
void call_receive(Call *call, Bytes data);
/* Tells the handlers what has happened to @call, and frees it if it is closed. */
void call_dispatch(Call *call);
/* The connection is lost. */
void call_abort(Call *call, const Error *error);
/* Drops its bytes at once and resets its stream. Its handler hears of that later. */
void call_cut(Call *call);

/* fairness.c. Its buffers have changed, which may cut it or another call of the account. */
void call_recount(Call *call, bool has_moved);
void call_discharge(Call *call);
/* Charges the time since @started, and its buffers. Returns false if the account has no room for those. */
bool connection_recount(Connection *connection, usec_t started);
void connection_discharge(Connection *connection);
bool connection_must_wait(const Connection *connection);
/* Leaves the connection alone until its account's turn. */
void connection_wait(Connection *connection);

/* overflow.c */
Connection *connection_with_room(Connection *first);
void connection_leave_overflow(Connection *connection);
void connection_close_overflows(Connection *first);
