#pragma once

#include "base/clock.h"

/* The threads that read, hash and write blobs. They start when they are first needed. */
typedef struct BlobPool BlobPool;
typedef struct BlobCrew BlobCrew;
typedef struct BlobTask BlobTask;

/* One account's tasks. Only a few run at a time, so that threads are left for other accounts. */
typedef struct BlobLane {
        size_t n_started;
        TAILQ_HEAD(BlobTaskList, BlobTask) waiting;
} BlobLane;

struct BlobTask {
        /* On a thread, and then on the loop. */
        void (*run)(BlobTask *task);
        void (*on_done)(BlobTask *task);
        BlobLane *lane;

        /* The rest is the pool's. */
        TAILQ_ENTRY(BlobTask) link;
        BlobCrew *crew;
        int loop_cpu;
};

int blob_pool_new(sd_event *event, BlobPool **ret);
/* Finishes every task first, also those that are submitted meanwhile. */
BlobPool *blob_pool_free(BlobPool *pool);
void blob_pool_submit(BlobPool *pool, BlobTask *task);
