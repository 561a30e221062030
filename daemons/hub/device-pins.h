#pragma once

#include "base/clock.h"
#include "base/names.h"
#include "hub/passkey.h"
#include "net/hpke.h"

/* The pin file: all that a hub keeps of its devices. It is a line of JSON, and a line with that one's
 * SHA-256. No I/O. */

#define DEVICES_MAX 8
#define DEVICE_ID_SIZE 9
#define PIN_FILE_SIZE_MAX (64 * KIB)

typedef struct Pin {
        char id[DEVICE_ID_SIZE], name[NAME_SIZE], origin[ORIGIN_SIZE];
        Point key;
        Passkey passkey;
        /* Of its mailboxes. */
        Key secret;
        /* By CLOCK_REALTIME. */
        usec_t paired;
} Pin;

typedef struct Pins {
        /* Stands for the machine and the relay that all this is for. */
        Key home;
        EVP_PKEY *identity;
        Pin pins[DEVICES_MAX];
        size_t n;
} Pins;

void pins_done(Pins *pins);
char *pins_format(const Pins *pins);
/* Gives all of them or none. */
int pins_parse(Bytes text, Pins *ret);

/* Takes the name and the passkey from a pair message. */
int pin_describe(Pin *pin, Json *message);
