#pragma once

#include "base/layout.h"

/* A daemon's main configuration file, changed line by line so that the operator's own lines stay. */
typedef struct ConfigFile {
        const char *daemon;
        Scope scope;
        char *directory, *path;
        char *original;
        char **lines;
} ConfigFile;

int config_file_open(ConfigFile *file, const Layout *layout, const char *daemon, Error *error);
void config_file_done(ConfigFile *file);

/* The last value of @key, or NULL. */
char *config_file_get(const ConfigFile *file, const char *key);
void config_file_remove(ConfigFile *file, const char *key);
void config_file_add(ConfigFile *file, const char *key, const char *value);
void config_file_set(ConfigFile *file, const char *key, const char *value);

/* Returns 1 if the file is new or has changed. */
int config_file_save(const ConfigFile *file, Error *error);
