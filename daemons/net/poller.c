#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/heap.h"
#include "net/poller.h"

#define EVENTS_MAX 256
/* How long each class goes on before the loop's other sources are asked, and a lane before the next. */
#define URGENT_ROUND (2 * USEC_PER_MSEC)
#define BULK_ROUND ((usec_t) 200)
#define LANE_ROUND USEC_PER_MSEC
/* A class that stands back runs when the loop has nothing else to do, or once it has waited this long. */
#define PATIENCE (8 * BULK_ROUND)
/* Each moment of urgent work is paid off by this many. The loop is pressed while enough is owed. */
#define PRESSURE_FACTOR 4
#define PRESSURE_MIN (10 * USEC_PER_MSEC)
#define PRESSURE_MAX (100 * USEC_PER_MSEC)
#define BULK_PRIORITY (SD_EVENT_PRIORITY_IDLE + 1)
#define STANDBY_PRIORITY (SD_EVENT_PRIORITY_NORMAL + 1)
#define OVERDUE_PRIORITY (SD_EVENT_PRIORITY_NORMAL - 1)

typedef struct Class {
        Poller *poller;
        /* Owns the epoll descriptor. */
        sd_event_source *io;
        sd_event_source *wake;
        TAILQ_HEAD(, WatchLane) lanes;
        /* What the first lane has had. */
        usec_t lane_time;
        /* What it has had since it last stood back. */
        usec_t busy_time;
        /* Zero unless it is waiting. */
        usec_t deadline;
} Class;

struct Poller {
        sd_event *event;
        size_t n_ref;
        LIST_ENTRY(Poller) link;

        Class urgent, bulk;
        const Class *running;
        WatchGroup common;
        Heap heap;
        usec_t pressure_end;
};

static _Thread_local LIST_HEAD(, Poller) pollers;

static Poller *poller_find(const sd_event *event) {
        Poller *p;

        LIST_FOREACH(p, &pollers, link)
                if (p->event == event)
                        break;
        return p;
}

static Poller *poller_get(sd_event *event) {
        Poller *p = poller_find(event);

        if (!p) {
                p = new0(Poller, 1);
                p->event = event;
                heap_init(&p->heap, event);
                p->urgent.poller = p->bulk.poller = p;
                TAILQ_INIT(&p->urgent.lanes);
                TAILQ_INIT(&p->bulk.lanes);
                LIST_INSERT_HEAD(&pollers, p, link);
        }
        p->n_ref++;
        return p;
}

static void class_done(Class *class) {
        sd_event_source_disable_unref(class->io);
        sd_event_source_disable_unref(class->wake);
}

static void poller_unref(Poller *p) {
        if (--p->n_ref > 0)
                return;

        LIST_REMOVE(p, link);
        class_done(&p->urgent);
        class_done(&p->bulk);
        heap_done(&p->heap);
        free(p);
}

static Class *class_of(const IoWatch *w) {
        return w->is_urgent ? &w->poller->urgent : &w->poller->bulk;
}

/* Before each step of the loop. Any busy source would starve a class that stands back. */
static int promote_if_overdue(sd_event_source *source, void *userdata) {
        Class *class = userdata;

        if (sd_event_source_get_pending(source) <= 0)
                return 0;

        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (class->deadline == 0)
                class->deadline = now + PATIENCE;
        else if (now >= class->deadline)
                (void) sd_event_source_set_priority(source, OVERDUE_PRIORITY);
        return 0;
}

/* Bulk always stands back, and urgent work after a round's worth. Taking turns at one priority is not
 * enough: sd-bus arms its timer anew before each step, and so never gets ahead of a source that is always
 * ready. */
static void rank(const Class *class, sd_event_source *source) {
        int64_t priority = SD_EVENT_PRIORITY_NORMAL;

        if (!source)
                return;

        if (class == &class->poller->bulk)
                priority = BULK_PRIORITY;
        else if (class->busy_time >= URGENT_ROUND)
                priority = STANDBY_PRIORITY;
        (void) sd_event_source_set_priority(source, priority);
        (void) sd_event_source_set_prepare(source,
                                           priority == SD_EVENT_PRIORITY_NORMAL ? NULL : promote_if_overdue);
}

static void enqueue(IoWatch *w) {
        if (w->lane)
                return;

        w->lane = w->is_urgent ? &w->group->urgent : &w->group->bulk;
        if (TAILQ_EMPTY(&w->lane->queue)) {
                TAILQ_INIT(&w->lane->queue);
                TAILQ_INSERT_TAIL(&class_of(w)->lanes, w->lane, link);
        }
        TAILQ_INSERT_TAIL(&w->lane->queue, w, link);
}

/* Returns whether it was queued. */
static bool dequeue(IoWatch *w) {
        WatchLane *lane = TAKE_PTR(w->lane);

        if (!lane)
                return false;

        TAILQ_REMOVE(&lane->queue, w, link);
        if (TAILQ_EMPTY(&lane->queue))
                TAILQ_REMOVE(&class_of(w)->lanes, lane, link);
        return true;
}

static void collect(Class *class) {
        struct epoll_event events[EVENTS_MAX];
        int n = class->io ? epoll_wait(sd_event_source_get_io_fd(class->io), events, EVENTS_MAX, 0) : 0;

        for (int i = 0; i < n; i++) {
                IoWatch *w = events[i].data.ptr;

                w->has_input |= (events[i].events & ~EPOLLOUT) != 0;
                w->has_hung_up |= (events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
                w->has_failed |= (events[i].events & EPOLLERR) != 0;
                enqueue(w);
        }
}

static void add_pressure(Poller *p, usec_t start, usec_t end) {
        p->pressure_end =
                MIN(MAX(p->pressure_end, start) + PRESSURE_FACTOR * (end - start), end + PRESSURE_MAX);
}

bool poller_is_pressed(const sd_event *event) {
        const Poller *p = poller_find(event);

        return p && p->pressure_end > clock_now(CLOCK_MONOTONIC) + PRESSURE_MIN;
}

/* Returns how long it took. */
static usec_t give_turns(Class *class, usec_t length) {
        usec_t started = clock_now(CLOCK_MONOTONIC), now = started;
        WatchLane *lane;

        while ((lane = TAILQ_FIRST(&class->lanes)) && now < started + length) {
                IoWatch *w = TAILQ_FIRST(&lane->queue);
                usec_t before = now;

                (void) dequeue(w);
                w->on_turn(w->userdata);
                now = clock_now(CLOCK_MONOTONIC);

                if (lane != TAILQ_FIRST(&class->lanes))
                        class->lane_time = 0;
                else if ((class->lane_time += now - before) >= LANE_ROUND) {
                        TAILQ_REMOVE(&class->lanes, lane, link);
                        TAILQ_INSERT_TAIL(&class->lanes, lane, link);
                        class->lane_time = 0;
                }
        }

        if (class == &class->poller->urgent)
                add_pressure(class->poller, started, now);
        return now - started;
}

static int on_wake(sd_event_source *source, void *userdata);

static void arm_wake(Class *class) {
        defer_arm(class->poller->event, &class->wake, SD_EVENT_PRIORITY_NORMAL, on_wake, class);
        rank(class, class->wake);
}

static void run(Class *class, usec_t length) {
        Poller *p = class->poller;

        p->running = class;
        collect(class);
        usec_t spent = give_turns(class, length);
        heap_note_work(&p->heap, spent);
        p->running = NULL;

        class->busy_time = spent + (class->busy_time < length ? class->busy_time : 0);
        class->deadline = 0;
        rank(class, class->io);

        /* If this round counted as waiting, the classes could keep each other overdue, ahead of all else. */
        if (class == &p->bulk && p->urgent.deadline > 0)
                p->urgent.deadline += spent;

        /* If a socket has brought this round, the wake has nothing left to do. */
        if (TAILQ_EMPTY(&class->lanes))
                (void) sd_event_source_set_enabled(class->wake, SD_EVENT_OFF);
        else
                arm_wake(class);
}

static int on_wake(sd_event_source *source, void *userdata) {
        Class *class = userdata;
        Poller *p = class->poller;

        p->n_ref++;
        run(class, class == &p->urgent ? URGENT_ROUND : BULK_ROUND);
        poller_unref(p);
        return 0;
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        return on_wake(source, userdata);
}

static int class_open(Class *class) {
        _cleanup_close_ int fd = errno_result(epoll_create1(EPOLL_CLOEXEC));
        if (fd < 0)
                return fd;

        int r = sd_event_add_io(class->poller->event, &class->io, fd, EPOLLIN, on_io, class);
        if (r < 0)
                return r;

        (void) sd_event_source_set_io_fd_own(class->io, true);
        rank(class, class->io);
        fd = -1;
        return 0;
}

static int control(Class *class, int operation, IoWatch *w) {
        struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, { .ptr = w } };

        int r = class->io ? 0 : class_open(class);
        return r < 0 ? r :
                       errno_result(
                               epoll_ctl(sd_event_source_get_io_fd(class->io), operation, w->fd, &event));
}

void watch_init(IoWatch *w, sd_event *event, void (*on_turn)(void *userdata), void *userdata) {
        *w = (IoWatch) { poller_get(event), on_turn, userdata, .fd = -1 };
        w->group = &w->poller->common;
}

int watch_attach(IoWatch *w, int fd) {
        w->fd = fd;
        return control(class_of(w), EPOLL_CTL_ADD, w);
}

void watch_done(IoWatch *w) {
        (void) dequeue(w);
        /* Closing is not enough while a child or a bus message holds a copy. */
        if (w->fd >= 0)
                (void) control(class_of(w), EPOLL_CTL_DEL, w);
        safe_close(w->fd);
        heap_note_release(&w->poller->heap);
        poller_unref(w->poller);
}

void watch_wake(IoWatch *w) {
        Class *class = class_of(w);

        if (TAILQ_EMPTY(&class->lanes) && w->poller->running != class)
                arm_wake(class);
        enqueue(w);
}

void watch_set_urgent(IoWatch *w, bool is_urgent) {
        Class *to = is_urgent ? &w->poller->urgent : &w->poller->bulk;

        /* If the kernel has no room, it stays where it is. */
        if (to == class_of(w) || (w->fd >= 0 && control(to, EPOLL_CTL_ADD, w) < 0))
                return;
        if (w->fd >= 0)
                (void) control(class_of(w), EPOLL_CTL_DEL, w);

        bool was_queued = dequeue(w);
        w->is_urgent = is_urgent;
        if (was_queued)
                watch_wake(w);
}

void watch_set_group(IoWatch *w, WatchGroup *group) {
        bool was_queued = dequeue(w);

        w->group = group;
        if (was_queued)
                watch_wake(w);
}
