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
/* Prints JSON, with @count under the name @what. @latencies is an array of usec_t. */
void report_count(const char *what, size_t count, Buffer *latencies, usec_t started);
/* The same, with their number. */
void report_latencies(const char *what, Buffer *latencies, usec_t started);
