#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/daemon.h"
#include "base/error.h"
#include "relay/blob-pool.h"

#define THREADS_MAX 16
#define STARTED_PER_LANE_MAX 4
#define THREAD_STACK_SIZE (256 * KIB)

typedef struct BlobTaskList BlobTaskList;

struct BlobPool {
        pthread_t threads[THREADS_MAX];
        size_t n_threads, n_started;
        int done_fd;
        sd_event_source *source;

        /* Guards what follows. */
        pthread_mutex_t lock;
        pthread_cond_t has_task;
        BlobTaskList queue, done;
        bool is_stopping;
};

static BlobTask *take_task(BlobPool *p) {
        pthread_mutex_lock(&p->lock);
        while (TAILQ_EMPTY(&p->queue) && !p->is_stopping)
                pthread_cond_wait(&p->has_task, &p->lock);

        BlobTask *task = TAILQ_FIRST(&p->queue);
        if (task)
                TAILQ_REMOVE(&p->queue, task, link);
        pthread_mutex_unlock(&p->lock);
        return task;
}

/* Linux tends to wake the loop and a thread that it feeds on one CPU. There they take turns, while another
 * CPU is mostly idle. It may move the thread back at any time. */
static void leave_cpu(int cpu) {
        cpu_set_t allowed;

        if (sched_getcpu() != cpu || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
                return;

        cpu_set_t others = allowed;

        CPU_CLR(cpu, &others);
        if (sched_setaffinity(0, sizeof(others), &others) >= 0)
                (void) sched_setaffinity(0, sizeof(allowed), &allowed);
}

static void *work(void *userdata) {
        BlobPool *p = userdata;
        cpu_set_t allowed;

        /* With a second CPU it leaves the loop's instead. Yielding there would starve it. */
        if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || CPU_COUNT(&allowed) == 1)
                thread_yield_to_loop();

        for (BlobTask *task; (task = take_task(p));) {
                leave_cpu(task->loop_cpu);
                task->run(task);

                pthread_mutex_lock(&p->lock);
                TAILQ_INSERT_TAIL(&p->done, task, link);
                pthread_mutex_unlock(&p->lock);
                (void) eventfd_write(p->done_fd, 1);
        }
        return NULL;
}

static void add_thread(BlobPool *p) {
        pthread_attr_t attributes;
        Error error;

        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
        int r = pthread_create(&p->threads[p->n_threads], &attributes, work, p);
        pthread_attr_destroy(&attributes);

        p->n_threads += r == 0;
        if (p->n_threads == 0) {
                (void) error_set_errno(&error, r, "Cannot start a thread for blobs: %m");
                daemon_die(&error);
        }
}

static void start_next(BlobPool *p, BlobLane *lane) {
        BlobTask *task = TAILQ_FIRST(&lane->waiting);

        if (!task || lane->n_started == STARTED_PER_LANE_MAX)
                return;

        TAILQ_REMOVE(&lane->waiting, task, link);
        task->loop_cpu = sched_getcpu();
        lane->n_started++;
        if (++p->n_started > p->n_threads && p->n_threads < THREADS_MAX)
                add_thread(p);

        pthread_mutex_lock(&p->lock);
        TAILQ_INSERT_TAIL(&p->queue, task, link);
        pthread_mutex_unlock(&p->lock);
        pthread_cond_signal(&p->has_task);
}

void blob_pool_submit(BlobPool *p, BlobTask *task) {
        TAILQ_INSERT_TAIL(&task->lane->waiting, task, link);
        start_next(p, task->lane);
}

static int on_tasks_done(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        BlobTaskList done = TAILQ_HEAD_INITIALIZER(done);
        BlobPool *p = userdata;

        (void) eventfd_read(fd, &(eventfd_t) { 0 });
        pthread_mutex_lock(&p->lock);
        TAILQ_CONCAT(&done, &p->done, link);
        pthread_mutex_unlock(&p->lock);

        TAILQ_FOREACH_SAFE(task, &done, link) {
                p->n_started--;
                task->lane->n_started--;
                start_next(p, task->lane);
                task->on_done(task);
        }
        return 0;
}

DEFINE_CLEANUP(BlobPool *, blob_pool_free)

int blob_pool_new(sd_event *event, BlobPool **ret) {
        _cleanup_(blob_pool_freep) BlobPool *p = new0(BlobPool, 1);
        int r;

        *p = (BlobPool) { .lock = PTHREAD_MUTEX_INITIALIZER, .has_task = PTHREAD_COND_INITIALIZER };
        TAILQ_INIT(&p->queue);
        TAILQ_INIT(&p->done);

        if ((r = p->done_fd = errno_result(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
            (r = sd_event_add_io(event, &p->source, p->done_fd, EPOLLIN, on_tasks_done, p)) < 0)
                return r;

        *ret = TAKE_PTR(p);
        return 0;
}

BlobPool *blob_pool_free(BlobPool *p) {
        if (!p)
                return NULL;

        while (p->n_started > 0) {
                (void) poll(&(struct pollfd) { p->done_fd, POLLIN }, 1, -1);
                (void) on_tasks_done(NULL, p->done_fd, 0, p);
        }

        pthread_mutex_lock(&p->lock);
        p->is_stopping = true;
        pthread_mutex_unlock(&p->lock);
        pthread_cond_broadcast(&p->has_task);
        for (size_t i = 0; i < p->n_threads; i++)
                (void) pthread_join(p->threads[i], NULL);

        sd_event_source_disable_unref(p->source);
        safe_close(p->done_fd);
        return mfree(p);
}
