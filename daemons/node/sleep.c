#include <fcntl.h>

#include "base/alloc.h"
#include "base/bus.h"
#include "base/log.h"
#include "node/sleep.h"

#define LOGIND "org.freedesktop.login1"
#define LOGIND_PATH "/org/freedesktop/login1"
#define LOGIND_MANAGER LOGIND ".Manager"
#define DRIVER "org.freedesktop.DBus"

/* Nothing acknowledges the announcement. By default logind waits 5 s for us. */
#define FAREWELL_TIME (500 * USEC_PER_MSEC)

struct SleepWatch {
        sd_event *event;
        SleepHandler on_sleep, on_shutdown;
        void *userdata;

        sd_bus *bus;
        sd_bus_slot *request;
        sd_event_source *farewell;
        int lock;
        bool is_asleep;
};

static int on_lock(sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        SleepWatch *w = userdata;
        int fd;

        w->request = sd_bus_slot_unref(w->request);
        if (sd_bus_message_is_method_error(reply, NULL))
                log_debug("Doing without a delay of suspend: %s", sd_bus_message_get_error(reply)->name);
        else if (!w->is_asleep && sd_bus_message_read(reply, "h", &fd) > 0)
                safe_close(EXCHANGE(w->lock, fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
        return 0;
}

static void request_lock(SleepWatch *w) {
        w->request = sd_bus_slot_unref(w->request);
        (void) sd_bus_call_method_async(w->bus, &w->request, LOGIND, LOGIND_PATH, LOGIND_MANAGER, "Inhibit",
                                        on_lock, w, "ssss", "sleep", "nfltr node",
                                        "Telling hubs that this machine is going to sleep", "delay");
}

static int on_farewell_over(sd_event_source *source, usec_t now, void *userdata) {
        SleepWatch *w = userdata;

        w->lock = safe_close(w->lock);
        return 0;
}

static void set_asleep(SleepWatch *w, bool is_asleep) {
        if (EXCHANGE(w->is_asleep, is_asleep) == is_asleep)
                return;

        log_info("The machine %s.", is_asleep ? "is going to sleep" : "is awake");
        w->on_sleep(is_asleep, w->userdata);
        timer_arm(w->event, &w->farewell, is_asleep ? FAREWELL_TIME : USEC_INFINITY, on_farewell_over, w);
}

/* The bus checks a match's sender for broadcasts only. Any user can send us a signal directly. */
static bool is_broadcast(sd_bus_message *signal) {
        return !sd_bus_message_get_destination(signal);
}

static int on_prepare_for_sleep(sd_bus_message *signal, void *userdata, sd_bus_error *error) {
        int is_asleep;

        if (!is_broadcast(signal) || sd_bus_message_read(signal, "b", &is_asleep) <= 0)
                return 0;

        set_asleep(userdata, is_asleep);
        if (!is_asleep)
                request_lock(userdata);
        return 0;
}

static int on_prepare_for_shutdown(sd_bus_message *signal, void *userdata, sd_bus_error *error) {
        SleepWatch *w = userdata;
        int is_coming;

        if (is_broadcast(signal) && sd_bus_message_read(signal, "b", &is_coming) > 0)
                w->on_shutdown(is_coming, w->userdata);
        return 0;
}

/* A new logind knows of no suspend, so it would never say that one is over. */
static int on_logind_changed(sd_bus_message *signal, void *userdata, sd_bus_error *error) {
        const char *owner;

        if (!is_broadcast(signal) || sd_bus_message_read(signal, "sss", NULL, NULL, &owner) <= 0)
                return 0;

        set_asleep(userdata, false);
        if (!isempty(owner))
                request_lock(userdata);
        return 0;
}

static int on_disconnected(sd_bus_message *signal, void *userdata, sd_bus_error *error) {
        SleepWatch *w = userdata;

        /* We would no longer hear of a suspend that it delays. */
        w->lock = safe_close(w->lock);
        set_asleep(w, false);
        return 0;
}

static int subscribe(SleepWatch *w) {
        static const struct {
                const char *rule;
                sd_bus_message_handler_t handler;
        } matches[] = {
                { "type='signal',sender='" LOGIND "',interface='" LOGIND_MANAGER
                  "',member='PrepareForSleep'",
                  on_prepare_for_sleep },
                { "type='signal',sender='" LOGIND "',interface='" LOGIND_MANAGER
                  "',member='PrepareForShutdown'",
                  on_prepare_for_shutdown },
                { "type='signal',sender='" DRIVER "',member='NameOwnerChanged',arg0='" LOGIND "'",
                  on_logind_changed },
                { "type='signal',sender='" DRIVER ".Local',member='Disconnected'", on_disconnected },
        };
        int r = 0;

        for (size_t i = 0; i < ELEMENTSOF(matches) && r >= 0; i++)
                r = sd_bus_add_match_async(w->bus, NULL, matches[i].rule, matches[i].handler, NULL, w);
        return r;
}

SleepWatch *sleep_watch_new(Daemon *daemon, SleepHandler on_sleep, SleepHandler on_shutdown,
                            void *userdata) {
        /* Under `nfltrctl up` the relay and the hub sleep with the node, so there is nobody to tell. */
        if (daemon->layout.scope == SCOPE_DIRECTORY)
                return NULL;

        SleepWatch *w = new0(SleepWatch, 1);

        *w = (SleepWatch) { daemon->event, on_sleep, on_shutdown, userdata, .lock = -1 };
        if (sd_bus_open_system(&w->bus) < 0 || sd_bus_set_close_on_exit(w->bus, false) < 0 ||
            sd_bus_attach_event(w->bus, w->event, SD_EVENT_PRIORITY_NORMAL) < 0 || subscribe(w) < 0)
                return sleep_watch_free(w);

        request_lock(w);
        return w;
}

SleepWatch *sleep_watch_free(SleepWatch *w) {
        if (!w)
                return NULL;

        sd_bus_slot_unref(w->request);
        sd_bus_close_unref(w->bus);
        sd_event_source_disable_unref(w->farewell);
        safe_close(w->lock);
        return mfree(w);
}
