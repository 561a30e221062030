#pragma once

#include "net/identity.h"

/* One end of a channel's mutual TLS, with no I/O. After a failure, tls_reason() says why. */
typedef struct Cipher Cipher;

Cipher *cipher_new(const Identity *identity, bool is_server);
Cipher *cipher_free(Cipher *cipher);

/* Takes what the peer has sent. */
void cipher_feed(Cipher *cipher, Bytes ciphertext);
/* Each returns more than 0 if it got on, and 0 if it needs to be fed. */
int cipher_handshake(Cipher *cipher);
int cipher_read(Cipher *cipher, Buffer *plaintext);
/* Returns how many bytes it took. */
int cipher_write(Cipher *cipher, Bytes plaintext);

/* What is to be sent to the peer. */
Bytes cipher_output(Cipher *cipher);
void cipher_clear_output(Cipher *cipher);

/* Once the handshake is done. */
int cipher_identify_peer(Cipher *cipher, const Key *fleet_key, Principal *ret);
Key cipher_binding(Cipher *cipher);
