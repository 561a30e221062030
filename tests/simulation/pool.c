/* Tasks run and are reported in any order, and some are slow. It stands in for relay/blob-pool.c. */

#include "relay/blob-pool.h"
#include "world.h"

#define TASKS_MAX 64

typedef struct Pending {
        BlobTask *task;
        bool has_run;
} Pending;

struct BlobPool {
        Pending tasks[TASKS_MAX];
        size_t n_tasks;
};

static void step(void *userdata) {
        BlobPool *pool = userdata;
        Pending *p = &pool->tasks[roll(pool->n_tasks)];
        BlobTask *task = p->task;

        if (!EXCHANGE(p->has_run, true))
                return task->run(task);

        *p = pool->tasks[--pool->n_tasks];
        task->on_done(task);
}

void blob_pool_submit(BlobPool *pool, BlobTask *task) {
        assert(pool->n_tasks < TASKS_MAX);

        pool->tasks[pool->n_tasks++] = (Pending) { task };
        for (int i = 0; i < 2; i++)
                later(world.relay, 1 + roll(one_in(16) ? USEC_PER_SEC : world.latency), step, pool);
}

int blob_pool_new(sd_event *event, BlobPool **ret) {
        *ret = new0(BlobPool, 1);
        return 0;
}

BlobPool *blob_pool_free(BlobPool *pool) {
        while (pool->n_tasks > 0)
                step(pool);
        return mfree(pool);
}
