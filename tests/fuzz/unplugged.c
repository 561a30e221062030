#include "unplugged.h"

static Connection *dialled;

/* The linker's --wrap puts this in place of dialer_new(). */
Dialer *__wrap_dialer_new(sd_event *event, const char *host, uint16_t port, DialHandler handler,
                          void *userdata);
Dialer *__wrap_dialer_new(sd_event *event, const char *host, uint16_t port, DialHandler handler,
                          void *userdata) {
        dialled = userdata;
        return NULL;
}

sd_event *unplugged_event(void) {
        static sd_event *event;

        if (!event && sd_event_new(&event) < 0)
                abort();
        return event;
}

Connection *unplugged_await_dial(void) {
        while (!dialled)
                (void) sd_event_run(unplugged_event(), USEC_INFINITY);
        return TAKE_PTR(dialled);
}

bool unplugged_feed(Connection *c, Bytes http2) {
        const uint8_t *sent;

        if (nghttp2_session_mem_recv(c->session, http2.data, http2.size) < 0)
                return false;

        do {
                while (!TAILQ_EMPTY(&c->ready))
                        call_dispatch(TAILQ_FIRST(&c->ready));
                while (nghttp2_session_mem_send(c->session, &sent) > 0)
                        continue;
        } while (!TAILQ_EMPTY(&c->ready));
        return true;
}

void unplugged_feed_call(Call *call, Bytes data) {
        buffer_append(call_input(call), data);
        call->handler->on_input(call, call->userdata);
}
