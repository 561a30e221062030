#pragma once

#include "net/splice.h"

/* Both ends of a link in one loop, on a pair of sockets. The rig stands between them. */
typedef struct LinkEnd {
        Identity *identity;
        Link *link;
        /* The rig's socket towards this end, and what waits to go there. */
        int fd;
        Buffer waiting;
        bool is_open, refuses_peer;
        Error error;
} LinkEnd;

typedef struct SessionEnd {
        Call *call;
        Buffer received;
        bool is_stuck, has_seen_end, is_closed;
        Error error;
} SessionEnd;

#define RIG_SESSIONS_MAX 1024

typedef struct LinkRig {
        sd_event *event;
        LinkEnd opener, taker;
        /* Nothing passes. */
        bool is_cut;
        /* By the service's name, which is a number. Any other is refused. */
        SessionEnd opened[RIG_SESSIONS_MAX], taken[RIG_SESSIONS_MAX];
        /* If it has a port, the taker splices sessions to it. */
        Target target;
} LinkRig;

LinkRig *link_rig_new(LinkSettings taker_settings);
void link_rig_free(LinkRig *rig);
/* Runs until nothing moves. */
void link_rig_settle(LinkRig *rig);
SessionEnd *link_rig_open(LinkRig *rig, unsigned number);
void session_end_resume(SessionEnd *end);
