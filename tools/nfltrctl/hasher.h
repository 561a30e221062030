#pragma once

#include <pthread.h>

#include "net/crypto.h"

/* SHA-256 on a thread, since it takes as long as all the rest of a download. Zero-initialise it. */
typedef struct Hasher {
        Buffer filling;
        bool has_thread;
        pthread_t thread;

        /* These are the thread's while there is one. */
        EVP_MD_CTX *hash;
        Buffer batch;
} Hasher;

void hasher_add(Hasher *hasher, Bytes data);
Key hasher_so_far(Hasher *hasher);
/* It can be used afresh. */
void hasher_done(Hasher *hasher);
