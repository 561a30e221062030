#pragma once

#include "net/grpc.h"
#include "net/key-file.h"
#include "nfltrctl/cli.h"

/* The way to the relay, for the verbs that run in nfltr-api. That is a program of its own so that no other
 * command waits for TLS and HTTP/2 to load. To add such a verb:
 *
 * 1. Declare the Verb in a file of the library 'ctl', with run_at_relay() and KEY_FILE_OPTION from
 *    relay-verbs.h, and list it in verbs.[ch]. That file must not use daemons/net.
 * 2. Write its RelayVerb in another file, among those of nfltr-api in meson.build. Declare it below, and
 * pair it with the Verb in relay-main.c. api-presence.c is an example.
 *
 * It acts as a script of the account: with the key file that the options name, or else in the name of this
 * machine, whose hub or node gives out a key for that. */

typedef struct RelayAccess {
        sd_event *event;
        KeyFile file;
        char authorization[8 + KEY_HEX_SIZE];
        Connection *connection;
        char *config_directory;
} RelayAccess;

/* Like Verb.run. Nothing has been dialled yet. */
typedef int RelayVerb(const Cli *cli, RelayAccess *relay, Error *error);

RelayVerb api_mailbox_append, api_mailbox_pull, api_mailbox_ack, api_mailbox_list, api_mailbox_delete;
RelayVerb api_blob_put, api_blob_get, api_blob_list, api_blob_delete;
RelayVerb api_presence;

int relay_access_open(RelayAccess *relay, const Cli *cli, Error *error);
void relay_access_done(RelayAccess *relay);

/* One message each way. @wait is how long the relay may rightly hold the call, as in a long poll. @ret,
 * which may be NULL, points to the pointer that gets the response. The relay's refusals keep their codes,
 * and a lost connection is ERROR_STREAM_ERROR. Nothing is repeated, but the next call dials again. */
int relay_call(RelayAccess *relay, const char *path, const void *request, usec_t wait,
               const ProtobufCMessageDescriptor *response_type, void *ret, Error *error);

/* For a stream: call_start(), and then relay_run() until the handler has seen the end. */
Call *relay_start(RelayAccess *relay, const char *path, const CallHandler *handler, void *userdata);
/* Runs the loop once. If nothing at all happens for @wait and 30 s more, it closes the connection, and so
 * the calls, with ERROR_STREAM_ERROR. */
void relay_run(RelayAccess *relay, usec_t wait);
