#pragma once

#include "base/error.h"
#include "base/proto.h"
#include "presence.pb-c.h"

/* The largest message with labels: one that sets as many as it may, and removes as many. */
#define LABELS_MESSAGE_SIZE_MAX (32 * KIB)

typedef struct Labels {
        Presence__Label **items;
        size_t n;
} Labels;

#define LABELS_OF(message, field) ((Labels) { (message)->field, (message)->n_##field })

/* Checks a client's labels, and sorts them by key. The functions below take only such. */
int labels_verify(Labels labels, Error *error);

/* How a machine is listed at one moment. It never changes, so the history shares it. */
typedef struct Listing {
        size_t n_ref;
        /* Of the encoded peer. */
        size_t size;
        Presence__Peer *peer;
} Listing;

/* @peer with these in place of its operator's labels. Its other labels stay, unless one has such a key. */
Listing *listing_new(const Presence__Peer *peer, Labels operator_labels);
/* A new listing, with the changes that a machine may make to its own labels. */
int listing_update(const Listing *listing, const Presence__UpdateLabelsRequest *request, Listing **ret,
                   Error *error);
/* These three take NULL, which stands for a machine that is away and matches nothing. */
Listing *listing_ref(Listing *listing);
Listing *listing_unref(Listing *listing);
bool listing_matches(const Listing *listing, Labels filter);
