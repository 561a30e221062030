#pragma once

#include "hub/manager.h"

/* What only the holder of the fleet key does: invite, enrol and revoke. */
int owner_method_invite(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_create_invitation(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_list_invitations(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_withdraw_invitation(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_create_key(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_list_keys(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_move(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
int owner_method_revoke(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);

/* Any hub may. Only the owner's also revokes. */
int method_forget_nodes(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);

int owner_on_leaving_relay(void *userdata, Error *error);
void owner_on_incoming(uint64_t call, void *userdata);
/* Tells the relay of revocations that it missed. */
void owner_retry_revocations(Manager *m);
void owner_done(Manager *m);
