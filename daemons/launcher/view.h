#pragma once

#include "base/layout.h"
#include "base/node-config.h"

/* The same in every sandbox. */
#define SANDBOX_WORKSPACE "/workspace"
#define SANDBOX_HOME "/home/agent"
#define SANDBOX_MIRROR "/mirror"
#define SANDBOX_CACHE "/cache"
#define SANDBOX_CLAUDE "/harness/claude"

typedef enum ViewKind {
        VIEW_READ_ONLY,
        VIEW_READ_WRITE,
        VIEW_LINK,
        /* An empty directory in which later entries may lie. */
        VIEW_EMPTY,
        VIEW_HIDDEN,
} ViewKind;

typedef struct ViewEntry {
        ViewKind kind;
        char *path, *link_target;
} ViewEntry;

/* The allow-list: what agents see of the host, each at its own path. Parents come before children. */
typedef struct View {
        ViewEntry *entries;
        size_t n_entries;
        /* nfltr's own directories. */
        char **secrets;
} View;

/* Resolves the system's and the operator's paths. Call view_done() after a failure too. */
int view_init(View *view, const NodeConfig *config, const Layout *layout, Error *error);
void view_done(View *view);

/* The rest takes absolute paths without symbolic links, and does no I/O. */

/* Replaces any entry for @path. */
void view_add(View *view, ViewKind kind, const char *path, const char *link_target);
bool view_shows(const View *view, const char *path);
/* Fails if the operator's @path collides with the sandbox's own directories or lies in one of @secrets. */
int view_check_path(const char *path, char **secrets, Error *error);
