#pragma once

#include "base/clock.h"

/* Gives many sockets their turns as two sources of the event loop, which would ask the kernel about all of
 * them for each one that it serves. What is urgent goes first, and within each class the lanes take turns.
 */
typedef struct Poller Poller;
typedef struct IoWatch IoWatch;

/* Zero-initialise it. */
typedef struct WatchLane {
        TAILQ_HEAD(, IoWatch) queue;
        TAILQ_ENTRY(WatchLane) link;
} WatchLane;

/* However many watches it has, it gets as much time as any other. */
typedef struct WatchGroup {
        WatchLane urgent, bulk;
} WatchGroup;

struct IoWatch {
        Poller *poller;
        /* It should take well under a millisecond, and wake the watch if there is more to do. */
        void (*on_turn)(void *userdata);
        void *userdata;
        int fd;

        /* Each comes with a turn, as does room to write. The owner clears the first. */
        bool has_input, has_hung_up, has_failed;

        bool is_urgent;
        WatchGroup *group;
        /* While it is queued. */
        WatchLane *lane;
        TAILQ_ENTRY(IoWatch) link;
};

void watch_init(IoWatch *watch, sd_event *event, void (*on_turn)(void *userdata), void *userdata);
/* Takes over @fd, even if it fails. */
int watch_attach(IoWatch *watch, int fd);
/* Closes its socket. */
void watch_done(IoWatch *watch);

/* Gives it a turn soon, after those that are due already. */
void watch_wake(IoWatch *watch);
void watch_set_urgent(IoWatch *watch, bool is_urgent);
/* @group must outlive the watch. */
void watch_set_group(IoWatch *watch, WatchGroup *group);

/* Whether urgent watches have lately taken more than a quarter of the loop's time. */
bool poller_is_pressed(const sd_event *event);
