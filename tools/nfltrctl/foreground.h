#pragma once

#include <sys/un.h>

#include "nfltrctl/tunnel-client.h"

/* For expose, forward and share, whose work lasts as long as the command unless it has --persist. */

#define UNIX_PREFIX "unix:"
#define SOCKET_PATH_SIZE sizeof((struct sockaddr_un) {}.sun_path)
#define PERSIST_OPTION { "persist", NULL, "Have the daemon keep it, across restarts, and return at once" }

/* Asks the daemon for the tunnel or share, and returns the socket of its notes. */
typedef int (*Request)(Client *client, void *userdata, Error *error);

/* Like tunnels_open(). */
int foreground_open(Client *client, const Cli *cli, const Service *preferred, Error *error);
/* Prints the notes until the last, and asks again when the daemon restarts. A signal ends the process. */
int foreground_hold(const Cli *cli, Client *client, Request request, void *userdata, Error *error);
/* A signal removes it too. */
void foreground_own_socket(const char *path);
void foreground_remove_socket(void);

/* The daemon does not know the current directory, so unix:PATH gets that. */
char *with_absolute_path(const char *typed);
