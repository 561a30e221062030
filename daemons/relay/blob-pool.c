#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/daemon.h"
#include "base/error.h"
#include "net/poller.h"
#include "relay/blob-pool.h"

#define THREADS_MAX 16
#define STARTED_PER_LANE_MAX 4
#define THREAD_STACK_SIZE (256 * KIB)

typedef struct BlobTaskList BlobTaskList;

struct BlobCrew {
        BlobPool *pool;
        pthread_t threads[THREADS_MAX];
        size_t n_threads, n_started;
        /* Under the pool's lock. */
        pthread_cond_t has_task;
        BlobTaskList queue;
};

struct BlobPool {
        sd_event *event;
        /* A low priority keeps routing quick, but starves a thread beside any busy process. So it is only
         * for times of much routing, and since a thread cannot raise its priority again, there are two
         * kinds. */
        BlobCrew eager, yielding;
        int done_fd;
        sd_event_source *source;

        /* Guards what follows. */
        pthread_mutex_t lock;
        BlobTaskList done;
        bool is_stopping;
};

static BlobTask *take_task(BlobCrew *crew) {
        BlobPool *p = crew->pool;

        pthread_mutex_lock(&p->lock);
        while (TAILQ_EMPTY(&crew->queue) && !p->is_stopping)
                pthread_cond_wait(&crew->has_task, &p->lock);

        BlobTask *task = TAILQ_FIRST(&crew->queue);
        if (task)
                TAILQ_REMOVE(&crew->queue, task, link);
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
        BlobCrew *crew = userdata;
        BlobPool *p = crew->pool;

        if (crew == &p->yielding)
                thread_yield_to_loop();
        for (BlobTask *task; (task = take_task(crew));) {
                leave_cpu(task->loop_cpu);
                task->run(task);

                pthread_mutex_lock(&p->lock);
                TAILQ_INSERT_TAIL(&p->done, task, link);
                pthread_mutex_unlock(&p->lock);
                (void) eventfd_write(p->done_fd, 1);
        }
        return NULL;
}

static void add_thread(BlobCrew *crew) {
        pthread_attr_t attributes;
        Error error;

        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
        int r = pthread_create(&crew->threads[crew->n_threads], &attributes, work, crew);
        pthread_attr_destroy(&attributes);

        crew->n_threads += r == 0;
        if (crew->n_threads == 0) {
                (void) error_set_errno(&error, r, "Cannot start a thread for blobs: %m");
                daemon_die(&error);
        }
}

static void start_next(BlobPool *p, BlobLane *lane) {
        BlobTask *task = TAILQ_FIRST(&lane->waiting);

        if (!task || lane->n_started == STARTED_PER_LANE_MAX)
                return;

        BlobCrew *crew = task->crew = poller_is_pressed(p->event) ? &p->yielding : &p->eager;

        TAILQ_REMOVE(&lane->waiting, task, link);
        task->loop_cpu = sched_getcpu();
        lane->n_started++;
        if (++crew->n_started > crew->n_threads && crew->n_threads < THREADS_MAX)
                add_thread(crew);

        pthread_mutex_lock(&p->lock);
        TAILQ_INSERT_TAIL(&crew->queue, task, link);
        pthread_mutex_unlock(&p->lock);
        pthread_cond_signal(&crew->has_task);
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
                task->crew->n_started--;
                task->lane->n_started--;
                start_next(p, task->lane);
                task->on_done(task);
        }
        return 0;
}

static void crew_init(BlobCrew *crew, BlobPool *p) {
        *crew = (BlobCrew) { p, .has_task = PTHREAD_COND_INITIALIZER };
        TAILQ_INIT(&crew->queue);
}

static void crew_join(BlobCrew *crew) {
        pthread_cond_broadcast(&crew->has_task);
        for (size_t i = 0; i < crew->n_threads; i++)
                (void) pthread_join(crew->threads[i], NULL);
}

DEFINE_CLEANUP(BlobPool *, blob_pool_free)

int blob_pool_new(sd_event *event, BlobPool **ret) {
        _cleanup_(blob_pool_freep) BlobPool *p = new0(BlobPool, 1);
        int r;

        *p = (BlobPool) { event, .lock = PTHREAD_MUTEX_INITIALIZER };
        crew_init(&p->eager, p);
        crew_init(&p->yielding, p);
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

        while (p->eager.n_started + p->yielding.n_started > 0) {
                (void) poll(&(struct pollfd) { p->done_fd, POLLIN }, 1, -1);
                (void) on_tasks_done(NULL, p->done_fd, 0, p);
        }

        pthread_mutex_lock(&p->lock);
        p->is_stopping = true;
        pthread_mutex_unlock(&p->lock);
        crew_join(&p->eager);
        crew_join(&p->yielding);

        sd_event_source_disable_unref(p->source);
        safe_close(p->done_fd);
        return mfree(p);
}
