#pragma once

#include "base/daemon.h"
#include "net/certificate.h"

/* The daemons' own code runs here on hosts that exist only in memory. These files stand in for the modules
 * that touch the outside, under the same names, and the seed decides everything that they do. */

#define HUBS_PER_WORLD 2
#define NODES_PER_WORLD 3
#define HOSTS_MAX (1 + HUBS_PER_WORLD + NODES_PER_WORLD)

typedef enum Death {
        DEATH_NONE,
        /* SIGTERM: it still gets to say and write what it likes. */
        DEATH_STOP,
        DEATH_KILL,
        DEATH_POWER_LOSS,
} Death;

typedef struct Host Host;

typedef struct Program {
        /* Call stop() even if it fails. */
        int (*start)(Host *host, Error *error);
        void (*stop)(Host *host);
} Program;

struct Host {
        char name[8];
        /* None for the relay. The number counts within the role. */
        Role role;
        unsigned number;
        const Program *program;
        Daemon daemon;
        void *manager;

        bool is_running;
        Death death;
        /* Between a death and the next start. */
        usec_t downtime;
        bool is_off;
        sd_event_source *starter;
        /* Runs while the daemon is down, just before its next start. */
        void (*repair)(Host *host);

        /* It dies of fuse_death when this many more crash points have passed. */
        unsigned fuse;
        Death fuse_death;
        bool fails_next_sync;
        usec_t frozen_until, asleep_until, mute_until, deaf_until, full_until;

        usec_t booted, wall_offset, steady_offset;
        unsigned n_boots;
};

typedef struct World {
        uint64_t seed, dice, digest;
        usec_t now, latency;
        Host hosts[HOSTS_MAX], *relay, *hubs, *nodes;
        unsigned n_hosts, n_hubs, n_nodes;
        /* Whose code is running, or NULL. */
        Host *current;
        /* Every fault is over by then, or is for good. */
        usec_t calm;

        /* Counts the moments just before and after each sync. At chosen_boundary, the host dies. */
        unsigned n_boundaries, chosen_boundary;
        Death chosen_death;
        /* The relay has mailboxes, and the first hub has schedules and a hook. */
        bool has_triggers;
        bool has_blobs, has_inspection;
        bool is_tracing;
} World;

extern World world;

/* dice.c */
/* Below @n. */
uint64_t roll(uint64_t n);
static inline bool one_in(uint64_t n) {
        return roll(n) == 0;
}
/* Up to @limit, and as likely to be of any order of magnitude from a millisecond on. */
usec_t roll_span(usec_t limit);
/* Makes World.digest depend on it. */
void digest(Bytes bytes);

/* report.c */
void trace(const char *format, ...) _printf_(1, 2);
void violation(const char *format, ...) _printf_(1, 2) __attribute__((noreturn));
#define require(condition, ...) ((condition) ? (void) 0 : violation(__VA_ARGS__))
/* Counts over all seeds. @what is a literal. */
void tally(const char *what);
bool was_tallied(const char *what);
void print_tallies(void);

/* loop.c */
typedef void (*Action)(void *userdata);
/* It runs as the daemon of @host, and not at all if that dies first. Without a host, it always runs. */
void later(Host *host, usec_t delay, Action action, void *userdata);
void loop_run_until(usec_t when);
/* Drops what later() was given for @host. */
void loop_forget(Host *host);

/* host.c */
static inline sd_event *host_event(Host *host) {
        return (sd_event *) host;
}
/* What it says or starts has an effect. */
static inline bool host_is_live(const Host *host) {
        return host->is_running && host->death <= DEATH_STOP;
}
Host *host_add(Role role, unsigned number, const Program *program);
/* Takes effect at once. The daemon's memory goes as soon as its code has returned. */
void host_end(Host *host, Death how, usec_t downtime);
/* Sends SIGTERM. */
void host_terminate(Host *host, usec_t downtime);
/* The current daemon has met a failure of its store. */
void host_give_up(const Error *error);
void hosts_reap(void);
void crash_point(Host *host);
void commit_boundary(Host *host);

/* disk.c */
void resize_with_zeroes(Buffer *b, size_t size);
void disk_register(void);
/* What the daemon writes from now on counts for nothing. */
void disk_detach(Host *host, Death how);
void disk_reattach(Host *host);
typedef enum Copy {
        /* As a daemon leaves it that has started once. */
        COPY_FRESH,
        COPY_BACKUP,
        _COPY_MAX,
} Copy;
void disk_save(Host *host, Copy copy);
void disk_restore(Host *host, Copy copy);
void disk_wipe(Host *host);

/* network.c */
/* Takes the connections that come to the relay. */
void network_listen(AcceptHandler handler, void *userdata);
/* Ends the host's connections. With @is_silent, neither end is told, and they carry nothing any more. */
void network_cut(Host *host, bool is_silent);
void network_done(void);

/* trust.c */
Key host_key(const Host *host);

/* relay.c, hub.c, node.c */
extern const Program relay_program, hub_program, node_program;
void relay_reset(void);
/* That of the host's session, or "" if it has none. */
const char *relay_instance_of(const Host *host);
