#pragma once

#include "net/link.h"
#include "net/target.h"

/* Joins a session to a stream socket, with half-close and backpressure both ways. A cut of either resets
 * the other, and so does the death of this process. A Unix socket cannot be reset, and only closes. */
typedef struct Splice Splice;

/* @error is NULL only after a clean end both ways. The splice is freed next. It is never called from within
 * a call here. */
typedef void (*SpliceHandler)(const Error *error, void *userdata);

/* For the end that opens sessions, after link_check_room(). Takes over @fd, which must be non-blocking. */
Splice *splice_open(sd_event *event, int fd, Link *link, const char *service, SpliceHandler on_end,
                    void *userdata);
/* For on_session. Connects to @target, then accepts the session, or aborts it as target_unreachable. */
Splice *splice_connect(sd_event *event, Call *session, const Target *target, SpliceHandler on_end,
                       void *userdata);
/* Resets both sides. on_end is not called. */
Splice *splice_abort(Splice *splice, const Error *error);
