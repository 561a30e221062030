#pragma once

#include "base/bytes.h"
#include "base/layout.h"
#include "base/setting.h"

/* Applies DAEMON.conf, then each file in DAEMON.conf.d/ that ends in .conf, in the order of their names.
 * All may be missing. The heading [DAEMON] is optional; an unknown heading or key is an error. */
int config_load(const Layout *layout, const char *daemon, const Setting *table, void *config, Error *error);

/* Appends a file's text less what editors and web pages add unseen: a lone CR becomes a newline, a no-break
 * space a space, and byte order marks go. */
void config_append_tidied(Buffer *out, Bytes text);
