#pragma once

#include "callers.h"
#include "hub/bus.h"

/* A call to the hub, and its reply. The hub's own manager_reply() decides when that may leave. */
struct sd_bus_message {
        unsigned n_references;
        void (*on_reply)(sd_bus_message *m, const Error *error);
        void *userdata;

        unsigned connection;
        uint64_t epoch;
        char agent_id[AGENT_ID_SIZE];
        Buffer deliveries, answers, seqs;
};

static inline const char *inbox_name(Inbox inbox) {
        return inbox == INBOX_OPEN ? CLI_HUB_ID : "project";
}

/* Takes over the buffers of @reply. */
void bus_reply(sd_bus_message reply);
