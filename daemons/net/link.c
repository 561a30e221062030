/* A link as a whole: who its peer is, whether that lives, and how it ends. link-session.c has its streams.
 */

#include "net/link-private.h"

#define PROTOCOL \
        "\x0c"   \
        "nfltr-link/1"
/* The peer is known, and a program that resets each of its connections is no fault. */
#define RESETS_PER_SECOND 1000000
/* A ping can wait long behind the data of its sender, which would take the silence for death. */
#define REASSURANCE_INTERVAL USEC_PER_SEC
/* After this process has stood still, what the peer sent meanwhile gets this long to be read. */
#define CATCH_UP (250 * USEC_PER_MSEC)

const Error link_version_refused = {
        ERROR_VERSION_REFUSED, "The two ends share no version of link. Upgrade nfltr on the older one."
};

static const Error going_away = { ERROR_GOING_AWAY, "The link is closing, and takes no new sessions." };

static void ping(Link *l) {
        l->last_ping = steady_now();
        (void) nghttp2_submit_ping(l->connection->session, 0, NULL);
        connection_wake(l->connection);
}

/* The peer learns why, unless it has stopped reading. */
static void say_why(Link *l, const Error *error) {
        Connection *c = l->connection;

        if (!c->failure)
                (void) nghttp2_submit_goaway(
                        c->session, 0, nghttp2_session_get_last_proc_stream_id(c->session),
                        abort_code_of(error), (const uint8_t *) error->message, strlen(error->message));
}

static void link_fail(Link *l, const Error *error) {
        say_why(l, error);
        connection_fail(l->connection, error);
}

/* Opening takes look-ups and many round trips, in which the peer cannot be heard. */
static usec_t silence_max(const Link *l) {
        return l->is_open ? l->settings.dead_after : MAX(l->settings.dead_after, LINK_DEAD_AFTER_DEFAULT);
}

static int on_timer(sd_event_source *source, usec_t unused, void *userdata) {
        Link *l = userdata;
        /* Timers may be a hundredth late. */
        usec_t now = steady_now(), death = l->last_heard + silence_max(l) * 98 / 100;
        usec_t interval = l->settings.dead_after * 98 / 300,
               next_ping = MAX(l->last_heard, l->last_ping) + interval;
        Error error;

        if (now > l->timer_due + interval / 2)
                death = MAX(death, now + CATCH_UP);

        if (now >= death) {
                (void) error_set(&error, ERROR_PEER_SILENT, "The other machine has been silent for %.1f s.",
                                 (double) silence_max(l) / USEC_PER_SEC);
                link_fail(l, &error);
        } else if (now >= l->grace_end)
                link_fail(l, &(Error) { ERROR_GOING_AWAY, "The link has closed, and cut this session." });
        else {
                if (now >= next_ping && l->is_open)
                        ping(l);
                if (now >= next_ping)
                        next_ping = now + interval;
                l->timer_due = MIN(MIN(death, next_ping), l->grace_end);
                timer_arm(l->connection->event, &l->timer, l->timer_due - now, on_timer, l);
        }
        return 0;
}

void link_secured(Link *l) {
        Connection *c = l->connection;
        const uint8_t *agreed;
        unsigned size;
        Error error;

        SSL_get0_alpn_selected(c->ssl, &agreed, &size);
        if (size == 0)
                error = link_version_refused;
        else if (certificate_identify(SSL_get0_peer_certificate(c->ssl), &l->settings.identity->fleet_key,
                                      &l->peer) < 0)
                (void) error_set(&error, ERROR_PEER_UNTRUSTED, "The other end has no machine's key.");
        else {
                l->is_open = true;
                if (l->handler->on_open(l, &l->peer, l->userdata, &error) >= 0 && !c->failure) {
                        l->opened = l->last_heard = steady_now();
                        return ping(l);
                }
        }

        /* Sessions may be queued, and the wrong machine must not get their names or bytes. */
        c->is_broken |= !c->is_server;
        if (!c->failure)
                link_fail(l, &error);
}

void link_note_frame(Link *l, const nghttp2_frame *frame) {
        usec_t now = l->last_heard = steady_now();
        Error error;

        if (frame->hd.type == NGHTTP2_DATA && now > l->last_ping + REASSURANCE_INTERVAL)
                ping(l);
        else if (frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK) &&
                 l->round_trip == 0)
                l->round_trip = MAX(now - l->opened, (usec_t) 1);
        else if (frame->hd.type == NGHTTP2_SETTINGS)
                l->has_settings = true;
        else if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code == NGHTTP2_NO_ERROR)
                l->is_going_away = true;
        else if (frame->hd.type == NGHTTP2_GOAWAY) {
                _cleanup_free_ char *message =
                        xstrndup((char *) frame->goaway.opaque_data ?: "", frame->goaway.opaque_data_len);

                (void) error_set(&error, abort_error_of(frame->goaway.error_code)->code, "%s",
                                 isempty(message) ? "The other machine has ended the link." : message);
                connection_fail(l->connection, &error);
        }
}

/* Whoever closes a socket first may reset what it has yet to deliver. So each end waits for the other. */
void link_check(Link *l, bool is_over) {
        Connection *c = l->connection;

        is_over |= l->is_going_away && c->n_calls == 0 && !nghttp2_session_want_write(c->session);
        if (is_over && !c->is_secure)
                connection_fail(c, &going_away);
        else if (is_over && c->wire.ciphertext.size == 0)
                connection_say_goodbye(c);
}

static void on_request(Call *session, const CallHeaders *headers, void *userdata) {
        Link *l = userdata;

        session_init(session);
        if (!streq(headers->method, "CONNECT"))
                session_abort(session, &(Error) { ERROR_INVALID_ARGUMENT, "A session opens with CONNECT." });
        else if (l->is_going_away)
                session_abort(session, &going_away);
        /* HTTP/2 does not count those that have ended, but whose bytes have yet to be read. */
        else if (l->connection->n_calls > (size_t) 2 * l->settings.n_sessions_max)
                session_abort(session, &(Error) { ERROR_LIMIT_EXCEEDED, "Too many sessions are unread." });
        else
                l->handler->on_session(l, session, headers->target, l->userdata);
}

static void on_close(const Error *error, void *userdata) {
        Link *l = userdata;

        l->handler->on_close(l, l->is_going_away && error->code == ERROR_STREAM_ERROR ? &going_away : error,
                             l->userdata);
}

static Link *link_new(sd_event *event, const LinkSettings *settings, const LinkHandler *handler,
                      void *userdata) {
        static const ConnectionHandler of_connection = { on_request, on_close, on_request };
        SSL *ssl = must(SSL_new(settings->identity->tls));
        Link *l = new0(Link, 1);

        *l = (Link) { *settings, handler, userdata, .last_heard = steady_now(), .grace_end = USEC_INFINITY };
        l->settings.dead_after = settings->dead_after ?: LINK_DEAD_AFTER_DEFAULT;
        l->settings.n_sessions_max = settings->n_sessions_max ?: LINK_SESSIONS_MAX;

        SSL_CTX_set_alpn_select_cb(settings->identity->tls, tls_select_protocol, (void *) PROTOCOL);
        must_succeed(SSL_set_alpn_protos(ssl, (const uint8_t *) PROTOCOL, strlen(PROTOCOL)) == 0);
        (settings->takes_sessions ? SSL_set_accept_state : SSL_set_connect_state)(ssl);

        l->connection = connection_new(
                event, ssl,
                &(ConnectionSettings) { l->settings.n_sessions_max, SESSION_WINDOW_MIN, RESETS_PER_SECOND },
                &of_connection, l);
        if (settings->tally)
                watch_set_group(&l->connection->wire.watch, &tally_ref(settings->tally)->account->watches);
        l->connection->link = l;
        l->connection->knows_version = true;
        (void) on_timer(NULL, 0, l);
        return l;
}

Link *link_on_socket(sd_event *event, int fd, const LinkSettings *settings, const LinkHandler *handler,
                     void *userdata) {
        Link *l = link_new(event, settings, handler, userdata);

        connection_attach_socket(l->connection, fd);
        return l;
}

Link *link_on_call(sd_event *event, Call *carrier, const LinkSettings *settings, const LinkHandler *handler,
                   void *userdata) {
        Link *l = link_new(event, settings, handler, userdata);

        wire_attach_carrier(&l->connection->wire, carrier);
        return l;
}

Link *link_close(Link *l, const Error *error) {
        if (!l)
                return NULL;

        error = error ?: &(Error) { ERROR_GOING_AWAY, "The link was closed." };
        say_why(l, error);
        connection_close(l->connection, error);
        return NULL;
}

void link_free(Link *l) {
        if (!l)
                return;

        sd_event_source_disable_unref(l->timer);
        tally_unref(l->settings.tally);
        free(l);
}

void link_go_away(Link *l, usec_t grace) {
        Connection *c = l->connection;

        /* nghttp2 would not send the sessions that are queued after a client's GOAWAY. */
        if (!EXCHANGE(l->is_going_away, true) && c->is_server)
                (void) nghttp2_submit_goaway(c->session, 0,
                                             nghttp2_session_get_last_proc_stream_id(c->session),
                                             NGHTTP2_NO_ERROR, NULL, 0);
        if (grace != USEC_INFINITY)
                l->grace_end = MIN(l->grace_end, steady_now() + grace);
        timer_arm(c->event, &l->timer, 0, on_timer, l);
        connection_wake(c);
}

const Principal *link_peer(const Link *l) {
        return l->is_open ? &l->peer : NULL;
}

size_t link_count_sessions(const Link *l) {
        return l->connection->n_calls;
}

int link_check_room(const Link *l, Error *error) {
        Connection *c = l->connection;
        size_t n_max = l->settings.n_sessions_max;

        if (l->has_settings)
                n_max = MIN(n_max, (size_t) nghttp2_session_get_remote_settings(
                                           c->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS));

        if (l->is_going_away || c->failure || !nghttp2_session_check_request_allowed(c->session))
                return error_copy(error, &going_away);
        if (c->n_calls >= n_max)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A link has at most %zu sessions. Close some connections.", n_max);
        return 0;
}
