#pragma once

#include "nfltrctl/cli.h"

/* nfltrctl's half of the verbs that talk to the relay. relay-access.h says how to add one. */

#define KEY_FILE_OPTION \
        { "key-file", "FILE", "Use a script's key (default: $NFLTR_KEY_FILE, else this machine's)" }

/* The Verb.run of each: it hands over to nfltr-api. */
int run_at_relay(const Cli *cli, Error *error);
