#pragma once

#include "net/dialer.h"

/* Looks a name up and connects to whichever of its addresses answers first, without blocking the loop. */
typedef struct Connector Connector;

Connector *connector_new(sd_event *event, const char *host, uint16_t port, DialHandler handler,
                         void *userdata);
Connector *connector_free(Connector *connector);
