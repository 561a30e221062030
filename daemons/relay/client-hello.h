#pragma once

#include "net/tls.h"
#include "relay/share-rules.h"

SSL_CTX *client_hello_context_new(void);
/* Returns false if @input is only the start of a ClientHello. The name is empty if that has none, or if
 * @input is something else. */
bool client_hello_read(SSL_CTX *context, Bytes input, char ret_server_name[static HOST_SIZE]);
