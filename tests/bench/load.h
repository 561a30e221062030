#pragma once

#include "net/grpc.h"
#include "net/key-file.h"

/* What the load generators share. */

typedef struct Credentials {
        KeyFile file;
        char authorization[8 + KEY_HEX_SIZE];
} Credentials;

_Noreturn void die(const char *why);
/* A CallHandler's on_close. */
void die_on_error(const Error *error, void *userdata);
void load_credentials(const char *key_file, Credentials *ret);
/* Prints JSON, with the number of @latencies, an array of usec_t, under the name @what. */
void report_latencies(const char *what, Buffer *latencies, usec_t started);
