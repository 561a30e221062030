#pragma once

#include "member/channel.h"
#include "net/token.h"

/* The owner's word that the fleet has another relay. */

/* Fills in where the fleet of @owner is, and who owns it. */
void token_address(Token *token, const Identity *owner);
/* Leads members to the relay of @owner. It is the same until the next move. */
Token move_token(const Identity *owner);

/* Signs move_token() and sends it on every channel. */
void move_announce(ChannelGroup *group, const Identity *owner);
/* Fails unless the fleet key has signed @move. */
int move_verify(const Trust__Move *move, const Key *fleet_key, Token *ret);
