#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Connects to a host, through the proxy in network.conf if that applies, without blocking the loop. */
typedef struct Dialer Dialer;

/* Gets a non-blocking socket to own, or -1 and an error. It is never called from dialer_new(), and may free
 * the dialer. */
typedef void (*DialHandler)(int fd, const Error *error, void *userdata);

Dialer *dialer_new(sd_event *event, const char *host, uint16_t port, DialHandler handler, void *userdata);
Dialer *dialer_free(Dialer *dialer);
