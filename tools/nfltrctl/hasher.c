#include "nfltrctl/hasher.h"

/* Enough to pay for a thread of its own. */
#define BATCH_SIZE MIB

static void *hash_batch(void *userdata) {
        Hasher *h = userdata;

        h->hash = h->hash ?: sha256_begin(NULL);
        must_succeed(EVP_DigestUpdate(h->hash, h->batch.memory, EXCHANGE(h->batch.size, 0)));
        return NULL;
}

static void join(Hasher *h) {
        if (EXCHANGE(h->has_thread, false))
                (void) pthread_join(h->thread, NULL);
}

static void next_batch(Hasher *h) {
        join(h);
        h->filling = EXCHANGE(h->batch, h->filling);
}

void hasher_add(Hasher *h, Bytes data) {
        buffer_append(&h->filling, data);
        if (h->filling.size < BATCH_SIZE)
                return;

        next_batch(h);
        h->has_thread = pthread_create(&h->thread, NULL, hash_batch, h) == 0;
        if (!h->has_thread)
                (void) hash_batch(h);
}

Key hasher_so_far(Hasher *h) {
        next_batch(h);
        (void) hash_batch(h);
        return sha256_so_far(h->hash);
}

void hasher_done(Hasher *h) {
        join(h);
        EVP_MD_CTX_free(TAKE_PTR(h->hash));
        buffer_done(&h->filling);
        buffer_done(&h->batch);
}
