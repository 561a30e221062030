#pragma once

#include "net/dialer.h"

/* Looks a name up and connects to whichever of its addresses answers first, without blocking the loop. */
typedef struct Connector Connector;

Connector *connector_new(sd_event *event, const char *host, uint16_t port, DialHandler handler,
                         void *userdata);
/* Its sockets send a reset when they are closed, even those that connect and are never handed over. */
void connector_reset_on_close(Connector *connector);
Connector *connector_free(Connector *connector);
