#pragma once

#include "hub/device-wire.h"

/* A hub's keys and one paired device, which seals what it is given. */
typedef struct DeviceRig {
        EVP_PKEY *identity, *device;
        Epoch epoch;
        Pin pin;
        Sessions sessions;
        /* Of the latest hello. */
        char session_id[RANDOM_ID_SIZE];
        Point epoch_key;
        usec_t now;
} DeviceRig;

void device_rig_init(DeviceRig *rig);
void device_rig_done(DeviceRig *rig);

void device_rig_seal_pair(const DeviceRig *rig, Bytes text, Buffer *out);
Arrival device_rig_hello(DeviceRig *rig, Bytes text);
/* With a new session key. */
Arrival device_rig_connect(DeviceRig *rig);
Arrival device_rig_request(DeviceRig *rig, Bytes text, Received *ret);
