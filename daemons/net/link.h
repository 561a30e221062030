#pragma once

#include "net/grpc.h"
#include "net/identity.h"

/* Sessions over one connection: HTTP/2 CONNECT streams on mutual TLS 1.3. One end opens them, and the other
 * takes them. docs/link.md has the wire.
 *
 * A session is a Call whose bytes are not framed. Both ends use call_input(), call_forward(), call_backlog()
 * and call_end_output(), which half-closes. Only call_credit() lets the peer send more. on_close has no
 * error only if both ends have ended their output, and the handler has taken all input. */
typedef struct Link Link;

#define LINK_DEAD_AFTER_MIN (4500 * USEC_PER_MSEC)
#define LINK_DEAD_AFTER_DEFAULT (15 * USEC_PER_SEC)
#define LINK_DEAD_AFTER_MAX (60 * USEC_PER_SEC)
#define LINK_SESSIONS_MAX 4096
/* The window that every hop gives the call that carries a link. It fills a long way. */
#define LINK_CARRIER_WINDOW (16 * MIB)

/* Zero is the default of each number. */
typedef struct LinkSettings {
        /* It must outlive the link. */
        const Identity *identity;
        bool takes_sessions;
        /* The link fails once the peer has been silent for this long. */
        usec_t dead_after;
        unsigned n_sessions_max;
        /* Optional. It is charged with the sessions, their buffers, and the time that they take. */
        Tally *tally;
} LinkSettings;

typedef struct LinkHandler {
        /* The peer has proved its key, and nothing but the handshake has been sent or taken. Without a role,
         * the fleet key does not vouch for it. Returning an error closes the link with that error. */
        int (*on_open)(Link *link, const Principal *peer, void *userdata, Error *error);
        /* It must abort @session, or give it a handler and then accept or abort it. */
        void (*on_session)(Link *link, Call *session, const char *service, void *userdata);
        /* After the on_close of every session. The link is freed next. Never from within a call here. */
        void (*on_close)(Link *link, const Error *error, void *userdata);
} LinkHandler;

/* Takes over a connected, non-blocking socket. */
Link *link_on_socket(sd_event *event, int fd, const LinkSettings *settings, const LinkHandler *handler,
                     void *userdata);
/* Takes over a gRPC call, at its client or its server, on which only Frame messages follow. */
Link *link_on_call(sd_event *event, Call *carrier, const LinkSettings *settings, const LinkHandler *handler,
                   void *userdata);
/* Every session ends with @error. The link's own on_close is not called. Any handler may call this. */
Link *link_close(Link *link, const Error *error);
/* No new session opens. The link closes after its last one, or cuts those that outlast @grace. */
void link_go_away(Link *link, usec_t grace);

/* NULL before on_open. */
const Principal *link_peer(const Link *link);
size_t link_count_sessions(const Link *link);
/* Fails with going_away or LIMIT_EXCEEDED if a new session needs another link. */
int link_check_room(const Link *link, Error *error);
/* After link_check_room(), even before on_open. Bytes may follow at once. A refusal comes as on_close. */
Call *link_open_session(Link *link, const char *service, const CallHandler *handler, void *userdata);

/* Before the first output of the end that takes it. */
void session_accept(Call *session);
/* The other end's on_close gets the code of @error, and its message too if the session was not accepted.
 * Its own handler hears nothing more. */
Call *session_abort(Call *session, const Error *error);
