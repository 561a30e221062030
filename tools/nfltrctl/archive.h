#pragma once

#include "nfltrctl/client.h"

/* A backup is a gzipped tar file. It has state/DAEMON/ and config/ as `up` lays them out, the relay's
 * listening address in config/relay.listen, and the file "format". */
#define ARCHIVE_FORMAT "nfltr backup 1\n"
#define ONLY_OPTION { "only", "hub|relay", "Leave the other one out" }

/* The relay comes first, as it does when they start. NULL-terminated. */
extern const Service *const archived_services[];

/* A directory for the files on their way in or out. It has a layout, and is deleted with it. */
typedef struct Stage {
        char *path;
        Layout layout;
        /* The process that deletes it once this descriptor is closed. */
        pid_t sweeper;
        int lifeline;
} Stage;

/* Makes it in @parent. */
int stage_open(Stage *stage, const char *parent, Error *error);
void stage_done(Stage *stage);
int stage_pack(const Stage *stage, int fd, Error *error);
int stage_unpack(const Stage *stage, int fd, const char *name, Error *error);

/* Fails for a bad --only. */
int archive_check_options(const Cli *cli, Error *error);
bool archive_wants(const Cli *cli, const Service *service);
/* Copies DAEMON.conf and its drop-ins, as far as they exist. */
int copy_config(const Layout *from, const Layout *to, const char *daemon, Error *error);
