#pragma once

#include "member/sharer.h"
#include "member/tether.h"
#include "net/splice.h"
#include "share.pb-c.h"

/* One share, at its machine. */
typedef struct Offering {
        Member *member;
        TAILQ_ENTRY(Offering) link;
        Share__Offer *offer;
        Target target;
        usec_t expires_at;
        bool persists;
        Key fleet_key;
        /* NULL until the relay has taken it for the first time. */
        Share__Address *address;

        /* A connection of its own, so that visitors' bytes delay nothing else. */
        Connection *connection;
        char *authorization;
        /* The link takes the call over once the relay has answered. */
        Call *call;
        Link *sessions;
        sd_event_source *timer, *expiry;
        unsigned n_failures;
        Error problem;

        LIST_HEAD(, Errand) errands;

        /* The call that has made it, until that has its answer. */
        sd_bus_message *adding;
        /* From then on, unless it persists. */
        Tether *client;
} Offering;

typedef struct Sharer {
        TAILQ_HEAD(, Offering) offerings;
        /* This end of the links. The relay knows the machine by its call. */
        Identity *identity;
        /* Visitors must leave the daemon the memory and the descriptors for its turns. */
        Tally *tally;
        size_t n_errands, n_errands_max;
        uint64_t n_visits;
} Sharer;

Offering *offering_new(Member *member, const Share__Offer *offer, const Target *target, usec_t expires_at);
void offering_dial(Offering *offering);
/* @how completes "The share …". It ends even if the file of those that persist cannot be written. */
int offering_end(Offering *offering, const char *how, const char *uid, Error *error);
/* The same, for nobody who could hear of a failure. */
void offering_lapse(Offering *offering, const char *how);
/* Empty until it has an address. */
void offering_name(const Offering *offering, char ret[static RANDOM_ID_SIZE]);

/* sharer-bus.c */
void offering_refuse_add(Offering *offering, const Error *error);
/* It may end the share. */
void offering_answer_add(Offering *offering);
