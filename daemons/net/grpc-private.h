#pragma once

#include <nghttp2/nghttp2.h>

#include "net/dialer.h"
#include "net/grpc.h"

typedef enum Header {
        HEADER_PATH,
        HEADER_AUTHORIZATION,
        HEADER_TARGET,
        HEADER_CALL,
        HEADER_CONTENT_TYPE,
        HEADER_HTTP_STATUS,
        HEADER_GRPC_STATUS,
        HEADER_GRPC_MESSAGE,
        HEADER_ERROR,
        _HEADER_MAX,
} Header;

struct Call {
        Connection *connection;
        TAILQ_ENTRY(Call) link, ready_link;
        int32_t stream_id;
        const CallHandler *handler;
        void *userdata;

        /* What the peer sent, or on a server that is finishing, the status to send. */
        char *headers[_HEADER_MAX];
        Buffer input, output;
        size_t n_uncredited;
        bool holds_credit, input_ended, output_ended, has_responded;

        /* What nghttp2's callbacks noted for call_dispatch(). */
        bool is_ready, is_new, has_input, is_closed;
        size_t n_sent;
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
        sd_event_source *io, *wake;

        /* HTTP/2 frames that TLS has not taken yet. */
        Buffer unsent;
        bool wants_write, has_unread;
        usec_t last_heard;

        TAILQ_HEAD(, Call) calls, ready;
        bool is_dispatching, is_broken;
        Error *failure;
};

/* Makes the connection send soon. */
void connection_wake(Connection *connection);

const nghttp2_session_callbacks *call_callbacks(void);
/* Tells the handlers what has happened to @call, and frees it if it is closed. */
void call_dispatch(Call *call);
/* The connection is lost. */
void call_abort(Call *call, const Error *error);
