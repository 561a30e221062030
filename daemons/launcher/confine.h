#pragma once

#include "base/error.h"

/* These bind the caller and all its descendants. */

/* For the launcher itself, which needs none of the refused calls. A child inherits the filter for free,
 * whereas loading it has the kernel compile it anew. Does nothing the second time. */
int confine_system_calls(Error *error);
/* For each sandbox, once it has no_new_privs. Abstract sockets belong to the network namespace, which is the
 * host's, so no mount hides them. Does nothing where the kernel cannot. */
int confine_abstract_sockets(Error *error);
