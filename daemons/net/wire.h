#pragma once

#include "net/grpc.h"
#include "net/poller.h"

/* What is under a connection's TLS: a socket, or a call that carries Frames. OpenSSL never has to wait to
 * write to it, and its records leave together. It reads ahead in place of OpenSSL, which would move all that
 * it has read for each record. */
typedef struct Wire {
        IoWatch watch;
        Buffer ciphertext;
        /* What OpenSSL has yet to read. From a carrier it is still framed. */
        Buffer received;
        /* Not for a stranger. */
        bool reads_far_ahead;
        /* Why no more can be read or sent. */
        int errnum;

        bool is_carried, is_wide;
        Call *carrier;
        /* Of the first frame's data, which the rest of @received follows. */
        size_t n_unread;
        Error *carrier_error;
} Wire;

void wire_init(Wire *wire, sd_event *event, SSL *ssl, void (*on_turn)(void *userdata), void *userdata);
int wire_attach_socket(Wire *wire, int fd);
void wire_attach_carrier(Wire *wire, Call *carrier);
void wire_done(Wire *wire);

static inline bool wire_is_attached(const Wire *wire) {
        return wire->is_carried || wire->watch.fd >= 0;
}

static inline bool wire_has_input(const Wire *wire) {
        return wire->watch.has_input || (!wire->is_carried && wire->received.size > 0);
}

/* Returns 1 if all has left, 0 if the rest has to wait for a later turn, or a negative errno. */
int wire_flush(Wire *wire);
