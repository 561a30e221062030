#pragma once

#include <nghttp2/nghttp2.h>

#include "base/bytes.h"

/* Turns one HTTP/1.1 request into a stream of an HTTP/2 server session, and its answer back. So handlers,
 * limits and flow control are the same for both versions. No I/O. A request with a body gets 413. */
typedef struct Gateway Gateway;

Gateway *gateway_new(nghttp2_session *server);
Gateway *gateway_free(Gateway *gateway);

void gateway_receive(Gateway *gateway, Bytes input);
/* Appends what there is for the client, and stops once @out has @size_max bytes. */
void gateway_send(Gateway *gateway, Buffer *out, size_t size_max);
/* All has been handed out, so the connection is to be closed. */
bool gateway_is_done(const Gateway *gateway);
