#pragma once

#include "base/error.h"

typedef enum Scope {
        SCOPE_SYSTEM,
        SCOPE_USER,
        /* Everything under one directory, as `nfltrctl up` has it. */
        SCOPE_DIRECTORY,
} Scope;

/* Where one installation keeps its files. Each daemon has the directory state/NAME to itself. */
typedef struct Layout {
        Scope scope;
        char *config, *state, *runtime;
} Layout;

/* @directory is for SCOPE_DIRECTORY only. */
int layout_init(Layout *layout, Scope scope, const char *directory, Error *error);
void layout_done(Layout *layout);

/* @daemon is "relay", "hub", "node" or "launcher". */
char *layout_config_path(const Layout *layout, const char *daemon);
char *layout_state_path(const Layout *layout, const char *daemon);
char *layout_socket_path(const Layout *layout, const char *daemon);
