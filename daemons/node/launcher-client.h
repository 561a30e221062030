#pragma once

#include "base/clock.h"
#include "base/names.h"
#include "launcher.pb-c.h"

/* Sends requests to nfltr-launcher, connecting whenever it has to. */
typedef struct LauncherClient LauncherClient;

#define LAUNCH_FDS 3

typedef struct LauncherRequest LauncherRequest;
struct LauncherRequest {
        Launcher__Operation operation;
        char agent_id[AGENT_ID_SIZE];
        unsigned turn;
        char mirror[RANDOM_ID_SIZE], cache[RANDOM_ID_SIZE];
        bool shared, reload;
        /* If the launcher goes away with it, it is sent once more. */
        bool is_repeatable;
        /* For a launch; an inspection has the first two. The client takes them over. */
        int fds[LAUNCH_FDS];

        /* Optional, and never called from within launcher_submit(). @reply is NULL if the launcher went away
         * after it got the request, which it may or may not have carried out. */
        void (*on_reply)(const LauncherRequest *request, const Launcher__Reply *reply);
        void *userdata;
        /* For the handler. */
        char turn_id[RANDOM_ID_SIZE];
        struct Patron *patron;
};

LauncherClient *launcher_client_new(sd_event *event, const char *socket_path);
/* Calls no handler. */
LauncherClient *launcher_client_free(LauncherClient *client);
void launcher_submit(LauncherClient *client, const LauncherRequest *request);
