#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Appends the seccomp program. Compiling takes longer than a whole launch, so it is done once. */
int confine_compile(Buffer *filter, Error *error);

/* These bind the caller and all its descendants, and need no_new_privs. */
int confine_system_calls(Bytes filter, Error *error);
/* Abstract sockets belong to the network namespace, which is the host's, so no mount hides them. Does
 * nothing where the kernel cannot. */
int confine_abstract_sockets(Error *error);
