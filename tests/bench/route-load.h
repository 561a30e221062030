#pragma once

#include "load.h"

/* Two ends that talk through a server, each on a connection of its own. */
typedef enum Side {
        ASKER,
        ANSWERER
} Side;

typedef struct Pair {
        size_t number;
        /* The server's. */
        void *ends[2];
        usec_t sent;
        bool has_started;
} Pair;

typedef struct Server {
        /* @argument is from the command line. */
        void (*start)(sd_event *event, const char *argument);
        /* Connects the answerer, and the asker if it is wanted. pair_ready() follows. */
        void (*open)(sd_event *event, Pair *pair, bool has_asker);
        void (*send)(Pair *pair, Side from, Bytes payload, size_t n_copies);
} Server;

extern const Server relay_server, nats_server;

void pair_ready(Pair *pair);
/* Each has been parsed. */
void pair_received(Pair *pair, Side at, size_t n_messages);
