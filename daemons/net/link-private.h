#pragma once

#include "net/grpc-private.h"
#include "net/link.h"

#define SESSION_WINDOW_MIN (128 * KIB)

struct Link {
        LinkSettings settings;
        const LinkHandler *handler;
        void *userdata;
        /* It owns the link. */
        Connection *connection;

        Principal peer;
        bool is_open, has_settings, is_going_away;
        sd_event_source *timer;
        usec_t timer_due, last_heard, last_ping, grace_end;
        /* The first ping's, which waits behind nothing. */
        usec_t opened, round_trip;
        /* By how much the windows of its sessions have grown. */
        size_t n_bytes_granted;
};

/* HTTP/2's error code for an abort, and back. */
uint32_t abort_code_of(const Error *error);
const Error *abort_error_of(uint32_t code);

void session_init(Call *session);
