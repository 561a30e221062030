#pragma once

#include "hub/manager.h"

/* Keeps a channel to every node that the relay lists. The void pointers are the Manager. */
void links_on_presence(const char *name, bool is_present, void *userdata);
bool links_is_present(Manager *m, const char *name);
void links_forget_presence(Manager *m);

void links_send(void *userdata, const Node *node, const Message *message);
void links_disconnect(void *userdata, const Node *node);
/* Drops every channel, so that all nodes reconcile again. */
void links_reset(Manager *m);
/* For an engine that has started over. */
void links_name_undialled(Manager *m);
void links_done(Manager *m);
