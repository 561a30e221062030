#pragma once

#include "base/error.h"
#include "base/proto.h"

/* A route is a verb and a path, such as "POST /v1/mailboxes/{mailbox}/ack". A {field} stands for one whole
 * segment, and names a field of the request. A @path may end in a query. No I/O. */

bool route_takes_verb(const char *route, const char *verb);
bool route_takes_path(const char *route, const char *path);

/* Makes the request for a @path that the route takes. The @body goes into @body_field, or without that is
 * JSON or empty. The query's NAME=VALUE sets a field, and NAME.KEY=VALUE an entry of a map. A name that
 * @type does not have is refused, so that a typing error does not pass for a default. */
int route_read_request(const char *route, const char *path, const ProtobufCMessageDescriptor *type,
                       Bytes body, const char *body_field, void **ret, Error *error);
