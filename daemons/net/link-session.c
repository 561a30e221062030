/* One session of a link: how it opens and ends, and how its window grows. */

#include "base/text.h"
#include "net/link-private.h"

#define SESSION_WINDOW_MAX (16 * MIB)
#define WINDOW_GROWTH 4
/* For all the sessions of a link. */
#define GROWTH_MAX (256 * MIB)
/* On a short way, credit waits longer for each daemon's turn at a CPU than for the network. */
#define ROUND_TRIP_MIN USEC_PER_MSEC

/* "nf", then the place in this list, which is part of the wire and only grows. */
#define ABORT_CODE_BASE UINT32_C(0x6e660000)
static const Error aborts[] = {
        { ERROR_STREAM_ERROR, "The session was cut." },
        { ERROR_CONNECTION_RESET, "The program at the other end has reset its connection." },
        { ERROR_TUNNEL_CLOSED, "The tunnel was closed at the other end." },
        { ERROR_TARGET_UNREACHABLE, "Nothing answers at the other end." },
        { ERROR_NOT_FOUND, "The other machine has no such service." },
        { ERROR_PERMISSION_DENIED, "The other machine does not allow this." },
        { ERROR_PEER_UNTRUSTED, "The other machine does not trust this one's key." },
        { ERROR_LIMIT_EXCEEDED, "The other machine has reached a limit." },
        { ERROR_GOING_AWAY, "The other machine is closing the link." },
        { ERROR_PEER_SILENT, "A machine on the way has fallen silent." },
        { ERROR_VERSION_REFUSED, "The two ends share no version of link." },
};

uint32_t abort_code_of(const Error *error) {
        for (size_t i = 0; i < ELEMENTSOF(aborts); i++)
                if (aborts[i].code == error->code)
                        return ABORT_CODE_BASE + i;
        return ABORT_CODE_BASE;
}

const Error *abort_error_of(uint32_t code) {
        static const Error crowded_out = {
                ERROR_LIMIT_EXCEEDED,
                "The session had stalled the longest when a daemon's buffers were full."
        };

        if (code == NGHTTP2_ENHANCE_YOUR_CALM)
                return &crowded_out;
        if (code == NGHTTP2_REFUSED_STREAM)
                code = abort_code_of(&(Error) { ERROR_GOING_AWAY });
        return &aborts[code - ABORT_CODE_BASE < ELEMENTSOF(aborts) ? code - ABORT_CODE_BASE : 0];
}

void session_init(Call *s) {
        Tally *tally = s->connection->link->settings.tally;

        if (tally)
                call_charge(s, tally);
        s->is_plain = s->connection->is_server;
        s->window = SESSION_WINDOW_MIN;
        call_hold_credit(s);
}

Call *link_open_session(Link *l, const char *service, const CallHandler *handler, void *userdata) {
        Call *s = call_request(l->connection,
                               (const char *[]) { ":method", "CONNECT", ":authority", "link", "nfltr-target",
                                                  service, NULL },
                               handler, userdata);

        session_init(s);
        return s;
}

void session_accept(Call *s) {
        call_respond(s, 200, (const char *[]) { NULL });
}

Call *session_abort(Call *s, const Error *error) {
        if (!s)
                return NULL;
        if (!s->connection->is_server || s->has_responded)
                return call_reset(s, abort_code_of(error));

        _cleanup_free_ char *message = percent_encode(error->message);

        /* The opener resets the stream once it has this. */
        call_respond(
                s, MAX(error_http_status(error->code), 400U),
                (const char *[]) { "nfltr-error", error_name(error->code), "grpc-message", message, NULL });
        return call_finish(s, NULL);
}

bool session_is_whole(const Call *s) {
        return s->is_closed && s->close_code == NGHTTP2_NO_ERROR && s->input_ended && s->has_sent_end;
}

bool session_succeeded(Call *s, Error *error) {
        if (session_is_whole(s))
                return true;

        if (s->headers[HEADER_ERROR])
                call_get_status(s, error);
        else if (s->connection->failure)
                *error = *s->connection->failure;
        else
                *error = *abort_error_of(s->close_code);
        return false;
}

/* A wide window fills up when its reader stalls, and a few dozen of those would have others cut. */
static bool is_short_of_buffers(const Call *s) {
        return s->tally && s->tally->account->n_bytes > s->tally->account->n_bytes_max / 2;
}

/* If half a window is read within two round trips, the window is what holds the session back. */
void session_credited(Call *s, size_t n) {
        Link *l = s->connection->link;

        if (s->n_credited == 0)
                s->crediting_since = steady_now();
        if ((s->n_credited += n) < s->window / 2)
                return;

        size_t more = MIN(WINDOW_GROWTH * s->window, SESSION_WINDOW_MAX) - s->window;

        s->n_credited = 0;
        if (more == 0 || l->n_bytes_granted + more > GROWTH_MAX || is_short_of_buffers(s) ||
            steady_now() - s->crediting_since > 2 * MAX(l->round_trip, ROUND_TRIP_MIN))
                return;

        l->n_bytes_granted += more;
        call_widen_window(s, s->window += more);
}

void session_done(Call *s) {
        if (s->window > 0)
                s->connection->link->n_bytes_granted -= s->window - SESSION_WINDOW_MIN;
}
