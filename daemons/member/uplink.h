#pragma once

#include "net/grpc.h"
#include "net/identity.h"

/* A machine's session at the relay, dialled again whenever it ends. */
typedef struct Uplink Uplink;

typedef struct UplinkHandler {
        /* The session is up, or it is down and uplink_problem() says why. */
        void (*on_change)(bool is_up, void *userdata);
        void (*on_incoming)(uint64_t call, void *userdata);
        /* Optional. The relay has answered a heartbeat. */
        void (*on_heartbeat)(void *userdata);
        /* Optional. A node has come or gone. */
        void (*on_presence)(const char *name, bool is_present, void *userdata);
        /* Optional. The relay has synced a stamp that was left in this session. */
        void (*on_stamped)(const char *stamp, void *userdata);
        /* Optional. The operator's labels, each KEY=VALUE. */
        char *const *(*get_labels)(void *userdata);
} UplinkHandler;

Uplink *uplink_new(sd_event *event, const Identity *identity, const UplinkHandler *handler, void *userdata);
Uplink *uplink_free(Uplink *uplink);

/* Before the loop runs again. Without it the relay sends no links. */
void uplink_take_links(Uplink *uplink, void (*on_link)(uint64_t call, void *userdata), void *userdata);

/* NULL unless the session is up. */
Connection *uplink_connection(const Uplink *uplink);
/* Empty while the session is up or the first attempt runs. */
const char *uplink_problem(const Uplink *uplink);
/* Sends a heartbeat now. */
void uplink_probe(Uplink *uplink);
/* Drops the connection and dials again at once, unless a fatal error has stopped the uplink. */
void uplink_redial(Uplink *uplink);

/* get_labels() may have others now. */
void uplink_update_labels(Uplink *uplink);

/* What the latest welcome carried, or the empty string. */
const char *uplink_stamp(const Uplink *uplink);
/* @stamp is a random id. Does nothing while the session is down. */
void uplink_leave_stamp(Uplink *uplink, const char *stamp);

/* How long to wait after @n_failures in a row: doubling up to a few seconds, with jitter. */
usec_t redial_delay(unsigned n_failures);
