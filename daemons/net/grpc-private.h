#pragma once

#include <netinet/in.h>
#include <nghttp2/nghttp2.h>

#include "net/dialer.h"
#include "net/fields.h"
#include "net/gateway.h"
#include "net/grpc.h"
#include "net/http2-memory.h"
#include "net/wire.h"

/* How much is encrypted and written at once. */
#define WRITE_BATCH_SIZE (112 * KIB)

typedef struct Link Link;

typedef enum Header {
        HEADER_HTTP_STATUS,
        HEADER_GRPC_STATUS,
        HEADER_GRPC_MESSAGE,
        HEADER_ERROR,
        _HEADER_MAX,
} Header;

extern const char *const call_header_names[_HEADER_MAX];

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

        uint32_t close_code;
        bool has_sent_end;

        Tally *tally;
        size_t n_held, n_kept;

        /* A session's window, and how fast it is used. */
        size_t window, n_credited;
        usec_t crediting_since;
};

struct Connection {
        sd_event *event;
        const ConnectionHandler *handler;
        void *userdata;

        bool is_server;
        RelayAddress *address;
        Dialer *dialer;
        Wire wire;
        SSL *ssl;
        nghttp2_session *session;
        Http2Memory session_memory;
        /* If its calls are sessions. */
        Link *link;

        /* What TLS has not taken yet. */
        Buffer unsent;
        uint64_t n_bytes_sent;
        /* The handshake is over. */
        bool is_secure, has_said_goodbye;
        usec_t last_heard;
        bool has_heard;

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
        /* See call_lift_window(). */
        const Call *windowless;
        /* The client is being held back. The gateway has answered, and what still comes is thrown away. */
        bool is_paused, is_discarding;
        bool resets_on_close;
        /* Plain requests that had a body to come. */
        size_t n_bodies;
        char origin[INET6_ADDRSTRLEN];
        Tally *tally;
        size_t n_held;

        /* A client's. */
        TAILQ_HEAD(, Connection) overflows;
        TAILQ_ENTRY(Connection) overflow_link;
        Connection *first;
        sd_event_source *silence;
};

typedef struct ConnectionSettings {
        uint32_t n_streams_max, stream_window, resets_per_second;
} ConnectionSettings;

#define GRPC_SETTINGS ((ConnectionSettings) { STREAMS_MAX, STREAM_WINDOW, 1000 })

/* Takes over @ssl. */
Connection *connection_new(sd_event *event, SSL *ssl, const ConnectionSettings *settings,
                           const ConnectionHandler *handler, void *userdata);
void connection_attach_socket(Connection *connection, int fd);
void connection_deliver(Connection *connection, Bytes input);
/* Ends it in its next turn. Only the first error counts, and a broken connection sends nothing more. */
void connection_fail(Connection *connection, const Error *error);
void connection_break(Connection *connection, const char *reason);
/* Ends its TLS output. */
void connection_say_goodbye(Connection *connection);
/* Makes the connection send soon. */
void connection_wake(Connection *connection);

const nghttp2_session_callbacks *call_callbacks(void);
Call *call_new(Connection *connection);
/* @fields is as for call_respond(). */
Call *call_request(Connection *connection, const char *const *fields, const CallHandler *handler,
                   void *userdata);
/* Whether something other than gRPC has answered, such as a proxy with its error page. */
bool call_has_http_error(const Call *call);
/* The error that the peer has named. */
void call_get_status(Call *call, Error *error);
/* Like call_cancel(). */
Call *call_reset(Call *call, uint32_t code);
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
/* Charges its buffers. Returns false if the account has no room for those. */
bool connection_recount(Connection *connection);
void connection_discharge(Connection *connection);

/* serving.c. A server says nothing until it knows the client's version of HTTP: from ALPN, else from its
 * first bytes. */
bool server_settle_version(Connection *connection, Bytes input);
bool server_wants_input(const Connection *connection);
void server_check_client(Connection *connection);

/* link.c and link-session.c */
extern const Error link_version_refused;
void link_secured(Link *link);
void link_note_frame(Link *link, const nghttp2_frame *frame);
/* After each turn. @is_over if HTTP/2 has nothing left to do. */
void link_check(Link *link, bool is_over);
void link_free(Link *link);
/* Both ends have ended it on purpose. */
bool session_is_whole(const Call *session);
bool session_succeeded(Call *session, Error *error);
void session_credited(Call *session, size_t n);
void session_done(Call *session);

/* overflow.c */
Connection *connection_with_room(Connection *first);
void connection_leave_overflow(Connection *connection);
void connection_close_overflows(Connection *first);
