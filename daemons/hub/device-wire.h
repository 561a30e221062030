#pragma once

#include "hub/device-pins.h"

/* The envelopes and sessions of docs/device-protocol.md. No I/O, and nothing here is stored: a hub that
 * starts, from whatever copy of its state, has a new epoch key and no session, so all that was sent before
 * is void. Times are those of steady_now(). */

#define EPOCH_LENGTH USEC_PER_DAY
#define LINK_LIFETIME (10 * USEC_PER_MINUTE)
#define REQUEST_AGE_MAX (2 * USEC_PER_MINUTE)
#define SESSIONS_PER_DEVICE_MAX 4
#define DEVICE_BURST 30
#define DEVICE_INTERVAL USEC_PER_SEC

typedef struct Epoch {
        /* NULL until a device needs it. */
        EVP_PKEY *key;
        usec_t end;
} Epoch;

/* Deletes the key if its time is over. */
void epoch_expire(Epoch *epoch, usec_t now);

typedef struct Session {
        char id[RANDOM_ID_SIZE];
        Point key;
        /* That of its epoch. */
        usec_t end;
        usec_t last_heard;
        uint64_t n_sent;
        /* Bit i says that the request highest - i has been seen. */
        uint64_t highest, seen;

        /* The adapter's. */
        usec_t watched_until;
        Key last_snapshot;
} Session;

typedef struct Sessions {
        Session all[SESSIONS_PER_DEVICE_MAX];
        /* Runs ahead of the clock as the device uses up its rate. */
        usec_t busy_until;
} Sessions;

Session *sessions_find(Sessions *sessions, const char *id, usec_t now);

typedef enum Arrival {
        /* The device has not sealed it, or not for this. */
        ARRIVAL_FORGED,
        /* A repeat, or a hello past the rate. */
        ARRIVAL_IGNORED,
        /* For a session that there is not. */
        ARRIVAL_STRAY,
        /* It has made a session. */
        ARRIVAL_HELLO,
        ARRIVAL_REQUEST,
} Arrival;

typedef struct Received {
        Session *session;
        Json *message;
        /* Why a request must not be served, if it must not. */
        const Error *refusal;
} Received;

void received_done(Received *received);
Arrival device_receive(const Pin *pin, Sessions *sessions, EVP_PKEY *identity, Epoch *epoch, Bytes envelope,
                       usec_t now, Received *ret);

Json *device_message(const char *type);
/* These append an envelope for the device. */
void device_seal(EVP_PKEY *identity, const Point *key, Json *message, Buffer *out);
/* It sets the members that all messages of a session have. */
void session_seal(Session *session, EVP_PKEY *identity, Json *message, usec_t now, Buffer *out);
void device_say_gone(Bytes stray, Buffer *out);

/* What a passkey signs to let @request do something with @subject, which has no newline. */
Key session_challenge(const Session *session, const char *origin, Json *request, const char *subject,
                      Bytes content);

/* A pairing link. */
typedef struct PairingLink {
        Key secret;
        usec_t end;
        bool is_used;
} PairingLink;

char *pairing_link_format(const PairingLink *link, const char *origin, const EVP_PKEY *identity);
/* Returns -EBADMSG unless the sender has the link. Else it gives the device's key, and either the rest of
 * what the device says of itself or an error to tell it. */
int pairing_link_redeem(PairingLink *link, EVP_PKEY *identity, Bytes envelope, usec_t now, Pin *ret,
                        Error *error);
