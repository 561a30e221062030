#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Ties a tunnel or share to the command that has asked for it, by a socket that also carries notes there. */
typedef struct Tether Tether;

/* Returns the command's end. @on_gone, which must free the tether, is called once that is closed. */
int tether_new(sd_event *event, void (*on_gone)(void *userdata), void *userdata, Tether **ret, Error *error);
/* Without a last note the command takes the daemon for gone, and asks again. */
Tether *tether_free(Tether *tether);
/* @tether may be NULL. So may @error, for a clean end. */
void tether_note(const Tether *tether, const Error *error, bool is_last);
