#pragma once

#include "base/bus.h"
#include "base/database.h"

/* A copy of a daemon's database, made while it serves. It grows in the state directory. */
typedef struct Backup Backup;

#define BACKUP_METHOD(handler) BUS_METHOD("Backup", SD_BUS_NO_ARGS, SD_BUS_RESULT("a(sh)", files), handler)

/* Only one may exist for a directory. */
Backup *backup_new(const char *directory);
Backup *backup_free(Backup *backup);
DEFINE_CLEANUP(Backup *, backup_free)

/* Copies up to @n_pages, or all if that is negative. Returns 1 once the copy is whole and has had
 * @last_words run on it. It gets nowhere while a transaction is open. */
int backup_step(Backup *backup, Database *source, int n_pages, const char *last_words, Error *error);
/* Answers with the copy under the first of @names, and with the state directory's files of the others that
 * exist. */
int backup_reply(const Backup *backup, sd_bus_message *call, const char *const *names);
