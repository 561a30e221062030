#pragma once

#include "base/macro.h"

/* Sizes include the NUL. Every name and id is safe in a path, a unit name and a log line. */
#define NAME_SIZE 64
#define AGENT_ID_SIZE 14
#define RANDOM_ID_SIZE 33
/* How much of a turn's id a hub shows to a node that may never have had it. */
#define TURN_PREFIX_LENGTH 16

#define NAME_RULE "1 to 63 letters, digits, '.', '_' or '-', starting with a letter or digit"

/* Of machines, accounts, hub ids, harnesses and labels. */
bool name_is_valid(const char *name);
/* Machine and account names are kept in lower case, as host names are. Fails if @typed is no name. */
int name_normalize(const char *typed, char ret[static NAME_SIZE]);
/* Makes a name out of any text, leaving room for @suffix. */
void name_derive(const char *text, const char *suffix, char ret[static NAME_SIZE]);
void name_from_hostname(const char *suffix, char ret[static NAME_SIZE]);

void random_bytes(void *buffer, size_t size);

/* "a" and 12 hexadecimal digits. The letter keeps JSON clients from taking it for a number. */
void agent_id_make(char ret[static AGENT_ID_SIZE]);
bool agent_id_is_valid(const char *id);

/* 128 bits in hexadecimal: turns, ledgers, instances and requests. */
void random_id_make(char ret[static RANDOM_ID_SIZE]);
bool random_id_is_valid(const char *id);

char *agent_scope_name(const char *agent_id, unsigned turn);
