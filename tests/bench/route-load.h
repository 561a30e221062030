#pragma once

#include "load.h"
#include "net/connector.h"
#include "net/wire.h"

typedef enum Side {
        ASKER,
        ANSWERER
} Side;

typedef struct End End;

/* Two ends that talk through a server. */
typedef struct Pair {
        size_t number;
        End *ends[2];
        usec_t sent;
        bool has_started;
} Pair;

/* One TLS connection. A protocol's own structure starts with it. */
struct End {
        Pair *pair;
        Side side;
        /* Consumes what is whole of @input. */
        void (*parse)(End *end);
        /* Optional. It may add to @output, which is empty. */
        void (*refill)(End *end);
        /* NATS sends a line before TLS. */
        bool awaits_greeting;

        Buffer input, output;
        Connector *connector;
        SSL *ssl;
        Wire wire;
};

void end_connect(End *end, sd_event *event, uint16_t port);

typedef struct Server {
        /* @argument is from the command line. */
        void (*start)(sd_event *event, const char *argument, Bytes payload);
        /* Connects the answerer, and the asker if it is wanted. pair_ready() follows. */
        void (*open)(sd_event *event, Pair *pair, bool has_asker);
        void (*send)(End *from, size_t n_messages);
} Server;

extern const Server relay_server, nats_server, jetstream_server;

void pair_ready(Pair *pair);
void pair_received(Pair *pair, Side at, size_t n_messages);
