/* A proxy limits the streams on a connection, and after a while takes no new ones there. Calls that find no
 * room go to further connections, which end with their last call or with the first connection. */

#include "net/grpc-private.h"

/* Enough for every machine of an account at nginx's 128 streams. */
#define OVERFLOWS_MAX 256
/* Every call that lasts carries heartbeats. */
#define OVERFLOW_SILENCE_MAX (20 * USEC_PER_SEC)

static bool has_room(const Connection *c, size_t n_calls_max) {
        return !c->failure && c->n_calls < n_calls_max && nghttp2_session_check_request_allowed(c->session);
}

static int on_silence(sd_event_source *source, usec_t now, void *userdata) {
        Connection *c = userdata;
        usec_t left = usec_until(connection_last_heard(c) + OVERFLOW_SILENCE_MAX, steady_now());

        if (left > 0)
                timer_arm(c->event, &c->silence, left, on_silence, c);
        else
                connection_close(c,
                                 &(Error) { ERROR_STREAM_ERROR, "The relay has been silent for too long." });
        return 0;
}

Connection *connection_with_room(Connection *first) {
        size_t offered =
                nghttp2_session_get_remote_settings(first->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
        size_t n_calls_max = MIN(offered, (size_t) STREAMS_MAX), n_overflows = 0;
        Connection *c;

        if (first->failure || has_room(first, n_calls_max))
                return first;

        TAILQ_FOREACH(c, &first->overflows, overflow_link) {
                if (has_room(c, n_calls_max))
                        return c;
                n_overflows++;
        }
        if (n_overflows >= OVERFLOWS_MAX)
                return first;

        c = connection_dial(first->event, first->address, NULL, NULL);
        c->first = first;
        TAILQ_INSERT_TAIL(&first->overflows, c, overflow_link);
        timer_arm(c->event, &c->silence, OVERFLOW_SILENCE_MAX, on_silence, c);
        return c;
}

void connection_leave_overflow(Connection *c) {
        if (c->first)
                TAILQ_REMOVE(&c->first->overflows, c, overflow_link);
        c->first = NULL;
        c->silence = sd_event_source_disable_unref(c->silence);
}

void connection_close_overflows(Connection *first) {
        Connection *c;

        while ((c = TAILQ_FIRST(&first->overflows))) {
                connection_leave_overflow(c);
                connection_close(c, first->failure);
        }
}
