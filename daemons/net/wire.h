#pragma once

#include "net/grpc.h"
#include "net/poller.h"

/* What is under a connection's TLS: a socket, or a call that carries Frames. OpenSSL never has to wait to
 * write to it, and its records leave together. */
typedef struct Wire {
        IoWatch watch;
        Buffer ciphertext;
        /* Why no more can be read or sent. */
        int errnum;

        bool is_carried, is_wide;
        Call *carrier;
        Buffer frames;
        /* Of the first frame's data, which the rest of @frames follows. */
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

/* Returns 1 if all has left, 0 if the rest has to wait for a later turn, or a negative errno. */
int wire_flush(Wire *wire);
