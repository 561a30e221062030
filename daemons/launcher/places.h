#pragma once

#include "launcher/request.h"
#include "launcher/sandbox.h"

/* What one turn gets of the host beside the view. It lives in a child, whose exit or exec releases it. */
typedef struct Places {
        /* The agent's own. */
        const char *directory;
        /* NULL unless the request asks for them. */
        char *mirror, *cache, *checkout;
        /* The node could swap what lies at the mirror's path. */
        int mirror_fd;
        /* Only the workspace, and read-only. */
        bool is_for_inspection;
} Places;

char *cache_directory(const Daemon *daemon, const char *key);

/* In the child's mount namespace: finds or makes what @request asks for. */
int places_prepare(Places *places, const Sandbox *sandbox, const Request *request, Error *error);
