#pragma once

#include "base/daemon.h"

/* Where a tunnel or share ends. */
typedef struct Target {
        /* A name or address, or with port 0 the absolute path of a Unix socket. */
        char place[256];
        uint16_t port;
} Target;

/* Takes PORT, HOST:PORT or unix:PATH. A port alone is on localhost, by IPv4 or IPv6. */
int target_parse(const char *text, Target *ret, Error *error);
/* target_parse() takes it back. */
char *target_format(const Target *target);
/* Fails if @daemon could never connect there. */
int target_check(const Target *target, const Daemon *daemon, Error *error);
