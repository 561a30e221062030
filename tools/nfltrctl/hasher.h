#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "net/crypto.h"

/* SHA-256 on a thread, since it takes as long as all the rest of a download. Zero-initialise it. */
typedef struct Hasher {
        Buffer filling;
        bool has_thread;
        pthread_t thread;
        sem_t has_batch, is_idle;

        /* These are the thread's until it is idle. An empty batch ends it. */
        EVP_MD_CTX *hash;
        Buffer batch;
} Hasher;

void hasher_add(Hasher *hasher, Bytes data);
Key hasher_so_far(Hasher *hasher);
/* It can be used afresh. */
void hasher_done(Hasher *hasher);
