#pragma once

#include "hub/device-wire.h"
#include "hub/devices.h"
#include "hub/postbox.h"
#include "net/request.h"

/* What the files of devices share. */

typedef struct Device {
        Manager *manager;
        Pin pin;
        Sessions sessions;
        Postbox *postbox;
        /* By CLOCK_REALTIME. 0 if not since the hub started. */
        usec_t last_seen;
        TAILQ_ENTRY(Device) link;
} Device;

/* There is one at a time. It belongs to the caller that began it. */
typedef struct Pairing {
        PairingLink link;
        Postbox *postbox;
        /* NULL once it is over. The postbox stays a little longer, for the last word. */
        const Client *client;
        /* BeginPairing or AwaitPairing. */
        sd_bus_message *call;
        bool is_begun;
        /* It has the origin from the start, and the rest once the link is used. */
        Pin candidate;
        char code[8];
        sd_event_source *timer;
} Pairing;

typedef struct Devices {
        /* Set while the pin file is not to be trusted. */
        Error damage;
        Key home;
        /* NULL until the first pairing. */
        EVP_PKEY *identity;
        Epoch epoch;
        TAILQ_HEAD(, Device) all;
        size_t n;
        Pairing pairing;
        Request *listing;
        sd_event_source *epoch_timer, *snapshot_timer;
        bool is_watched;
} Devices;

/* devices.c. Each change is in the pin file before it takes effect. */
Device *devices_find(const Manager *m, const char *id);
int devices_add(Manager *m, const Pin *pin, const char *uid, Error *error);
int devices_revoke(Manager *m, Device *device, const char *uid, Error *error);
int devices_rotate_identity(Manager *m, const char *uid, Error *error);
/* Takes the mailboxes that have no postbox off the relay. */
void devices_tidy_relay(Manager *m);
void device_send(Device *device, Session *session, Json *message);

/* device-bus.c */
void pairing_drop(Manager *m);

/* device-requests.c */
void device_serve(Device *device, const Received *request);

/* device-snapshot.c */
void device_watch(Device *device, Session *session);
