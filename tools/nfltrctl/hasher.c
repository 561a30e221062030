#include "nfltrctl/hasher.h"

/* Each batch costs a wake-up. The next one grows while the thread is busy, or waits for a CPU. */
#define BATCH_SIZE_MIN (512 * KIB)
#define BATCH_SIZE_MAX (8 * MIB)

static void hash_buffer(Hasher *h, Buffer *b) {
        h->hash = h->hash ?: sha256_begin(NULL);
        must_succeed(EVP_DigestUpdate(h->hash, b->memory, EXCHANGE(b->size, 0)));
}

static void await(sem_t *semaphore) {
        while (sem_wait(semaphore) < 0)
                continue;
}

static void *work(void *userdata) {
        Hasher *h = userdata;

        for (await(&h->has_batch); h->batch.size > 0; await(&h->has_batch)) {
                hash_buffer(h, &h->batch);
                (void) sem_post(&h->is_idle);
        }
        return NULL;
}

static bool start_thread(Hasher *h) {
        (void) sem_init(&h->has_batch, 0, 0);
        (void) sem_init(&h->is_idle, 0, 1);
        return h->has_thread = pthread_create(&h->thread, NULL, work, h) == 0;
}

static void end_thread(Hasher *h) {
        if (!EXCHANGE(h->has_thread, false))
                return;

        await(&h->is_idle);
        (void) sem_post(&h->has_batch);
        (void) pthread_join(h->thread, NULL);
}

void hasher_add(Hasher *h, Bytes data) {
        buffer_append(&h->filling, data);
        if (h->filling.size < BATCH_SIZE_MIN)
                return;
        if (!h->has_thread && !start_thread(h))
                return hash_buffer(h, &h->filling);

        if (h->filling.size >= BATCH_SIZE_MAX)
                await(&h->is_idle);
        else if (sem_trywait(&h->is_idle) < 0)
                return;

        h->filling = EXCHANGE(h->batch, h->filling);
        (void) sem_post(&h->has_batch);
}

Key hasher_so_far(Hasher *h) {
        end_thread(h);
        hash_buffer(h, &h->filling);
        return sha256_so_far(h->hash);
}

void hasher_done(Hasher *h) {
        end_thread(h);
        EVP_MD_CTX_free(TAKE_PTR(h->hash));
        buffer_done(&h->filling);
        buffer_done(&h->batch);
}
