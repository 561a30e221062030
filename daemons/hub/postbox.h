#pragma once

#include "hub/manager.h"

/* The two mailboxes at the relay of a device, or of a pairing link. It makes them, again if the relay has
 * lost them, and pulls the one. Either end may get an envelope twice, or not at all. */
typedef struct Postbox Postbox;

/* Neither function may free the postbox. */
typedef struct PostboxHandler {
        /* How long the relay keeps what is sent. */
        usec_t ttl;
        void (*on_envelope)(Bytes envelope, void *userdata);
        /* Optional. After each attempt to make the mailboxes. */
        void (*on_made)(const Error *error, void *userdata);
} PostboxHandler;

Postbox *postbox_new(Manager *m, const Key *secret, const PostboxHandler *handler, void *userdata);
/* The mailboxes stay at the relay. */
Postbox *postbox_free(Postbox *postbox);
void postbox_relay_up(Postbox *postbox);
bool postbox_has_hook(const Postbox *postbox, const char *id);

/* Takes the contents of @envelope. Those that arrive do so in order. */
void postbox_send(Postbox *postbox, Buffer *envelope);
bool postbox_is_sending(const Postbox *postbox);
