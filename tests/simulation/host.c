/* A daemon's life and death. It stands in for base/daemon.c, base/bus-service.c and the service manager. */

#include <stdio.h>
#include <systemd/sd-id128.h>

#include "base/bus-service.h"
#include "blobs.h"
#include "workers.h"

#define RESTART_DELAY (100 * USEC_PER_MSEC)

static int on_start_due(sd_event_source *source, usec_t now, void *userdata) {
        Host *host = world.current = userdata;
        Error error = {};

        if (host->repair)
                TAKE_PTR(host->repair)(host);
        if (EXCHANGE(host->is_off, false)) {
                host->booted = world.now - USEC_PER_SEC;
                host->n_boots++;
        }

        host->is_running = true;
        host->frozen_until = host->asleep_until;
        host->steady_offset = host->wall_offset;
        trace("starts");
        if (host->program->start(host, &error) < 0) {
                require(error.code != ERROR_INVALID_ARGUMENT || !host_is_live(host), "It cannot start: %s",
                        error.message);
                host_end(host, DEATH_KILL, USEC_PER_SEC);
        }
        return 0;
}

Host *host_add(Role role, unsigned number, const Program *program) {
        Host *host = &world.hosts[world.n_hosts++];

        *host = (Host) { .role = role,
                         .number = number,
                         .program = program,
                         .is_off = true,
                         .wall_offset = 20000 * USEC_PER_DAY + roll(USEC_PER_HOUR) };
        snprintf(host->name, sizeof(host->name), role == ROLE_NONE ? "relay" : "%s%u", role_name(role),
                 number);
        host->daemon =
                (Daemon) { .name = host->name, .state_directory = host->name, .event = host_event(host) };
        timer_arm(NULL, &host->starter, 0, on_start_due, host);
        return host;
}

void host_end(Host *host, Death how, usec_t downtime) {
        if (host->is_running ? host->death > DEATH_STOP : how != DEATH_POWER_LOSS)
                return;

        trace("%s %s", host->name,
              how == DEATH_STOP ? "is stopped" :
              how == DEATH_KILL ? "is killed" :
                                  "loses power");
        if (how != DEATH_STOP)
                disk_detach(host, how);
        if (how == DEATH_POWER_LOSS) {
                host->is_off = true;
                host->asleep_until = 0;
                network_cut(host, true);
        }
        if (how == DEATH_POWER_LOSS && host == world.relay)
                filesystem_lose_power();
        if (host->role == ROLE_NODE)
                workers_on_death(host, how);

        if (host->is_running) {
                host->death = how;
                host->downtime = downtime;
        } else
                disk_reattach(host);

        if (downtime != USEC_INFINITY)
                world.calm = MAX(world.calm, world.now + downtime);
}

void host_terminate(Host *host, usec_t downtime) {
        if (!host_is_live(host) || !host->daemon.on_stop)
                return host_end(host, DEATH_STOP, downtime);

        world.current = host;
        host->downtime = downtime;
        TAKE_PTR(host->daemon.on_stop)(host->daemon.userdata);
}

void hosts_reap(void) {
        for (Host *host = world.hosts; host < world.hosts + world.n_hosts; host++) {
                if (host->death == DEATH_NONE)
                        continue;

                world.current = host;
                host->program->stop(host);
                host->manager = mfree(host->manager);
                host->is_running = false;
                network_cut(host, false);
                loop_forget(host);
                if (EXCHANGE(host->death, DEATH_NONE) != DEATH_STOP)
                        disk_reattach(host);
                timer_arm(NULL, &host->starter, host->downtime, NULL, NULL);
        }
        world.current = NULL;
}

void crash_point(Host *host) {
        if (host->fuse > 0 && host->death == DEATH_NONE && --host->fuse == 0) {
                tally("fault: crash in the middle of an event");
                host_end(host, host->fuse_death, roll_span(10 * USEC_PER_SEC));
        }
}

void commit_boundary(Host *host) {
        crash_point(host);
        if (host->death == DEATH_NONE && ++world.n_boundaries == world.chosen_boundary)
                host_end(host, world.chosen_death, RESTART_DELAY);
}

void host_give_up(const Error *error) {
        require(error->code != ERROR_INVALID_ARGUMENT || !host_is_live(world.current), "%s", error->message);
        host_end(world.current, DEATH_KILL, RESTART_DELAY);
}

int sd_event_exit(sd_event *event, int code) {
        Host *host = (Host *) event;

        host_end(host, code < 0 ? DEATH_KILL : DEATH_STOP, code < 0 ? RESTART_DELAY : host->downtime);
        return 0;
}

/* A gate that is freed does the same. */
int sd_event_add_exit(sd_event *event, sd_event_source **ret, sd_event_handler_t callback, void *userdata) {
        return 0;
}

int sd_id128_get_boot(sd_id128_t *ret) {
        *ret = (sd_id128_t) { .qwords = { world.current->n_boots } };
        return 0;
}

void daemon_status(Daemon *daemon, bool log, const char *format, ...) {
}

BusService *bus_service_free(BusService *service) {
        return NULL;
}

void bus_service_emit_changed(BusService *service, const char *path, const char *interface,
                              const char *const *names) {
}
