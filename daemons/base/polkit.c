#include "base/polkit.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/names.h"

#define CHECKS_PER_USER_MAX 256
/* Long enough to type a password. */
#define CHECK_TIMEOUT (5 * USEC_PER_MINUTE)

typedef struct Check {
        Polkit *polkit;
        TAILQ_ENTRY(Check) link;
        sd_bus_message *call;
        sd_bus_slot *question;
        char uid[16];
        bool is_allowed;
} Check;

struct Polkit {
        sd_bus_slot *filter;
        const char *(*action)(sd_bus_message *call);
        TAILQ_HEAD(, Check) checks;
};

static void check_free(Check *c) {
        TAILQ_REMOVE(&c->polkit->checks, c, link);
        sd_bus_slot_unref(c->question);
        sd_bus_message_unref(c->call);
        free(c);
}

static void deny(Check *c, const char *name) {
        const char *action = c->polkit->action(c->call);

        log_record(RECORD(DENIED, .uid = c->uid, .reason = error_name(ERROR_PERMISSION_DENIED)),
                   "Denied %s to uid %s, who lacks %s.", sd_bus_message_get_member(c->call), c->uid, action);
        (void) sd_bus_reply_method_errorf(c->call, name,
                                          "Access denied. Use sudo, or have an administrator grant you the "
                                          "polkit action %s.",
                                          action);
        check_free(c);
}

static int on_answer(sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        int allowed = false, needs_password = false;
        Check *c = userdata;

        /* A missing polkit is a refusal too. */
        if (!sd_bus_message_is_method_error(reply, NULL) &&
            sd_bus_message_enter_container(reply, 'r', "bba{ss}") > 0)
                (void) sd_bus_message_read(reply, "bb", &allowed, &needs_password);

        c->is_allowed = allowed;
        if (!allowed || sd_bus_enqueue_for_read(sd_bus_message_get_bus(c->call), c->call) < 0)
                deny(c, needs_password ? SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED :
                                         SD_BUS_ERROR_ACCESS_DENIED);
        return 1;
}

static int ask(Check *c) {
        _cleanup_message_ sd_bus_message *m = NULL;
        sd_bus *bus = sd_bus_message_get_bus(c->call);
        uint32_t may_prompt = sd_bus_message_get_allow_interactive_authorization(c->call) > 0;

        int r = sd_bus_message_new_method_call(bus, &m, "org.freedesktop.PolicyKit1",
                                               "/org/freedesktop/PolicyKit1/Authority",
                                               "org.freedesktop.PolicyKit1.Authority", "CheckAuthorization");
        if (r >= 0)
                r = sd_bus_message_append(m, "(sa{sv})sa{ss}us", "system-bus-name", 1, "name", "s",
                                          sd_bus_message_get_sender(c->call), c->polkit->action(c->call), 0,
                                          may_prompt, "");
        return r < 0 ? r : sd_bus_call_async(bus, &c->question, m, on_answer, c, CHECK_TIMEOUT);
}

static bool is_public(sd_bus_message *m) {
        return !sd_bus_message_is_method_call(m, NULL, NULL) ||
               sd_bus_message_is_method_call(m, "org.freedesktop.DBus.Properties", NULL) ||
               sd_bus_message_is_method_call(m, "org.freedesktop.DBus.Introspectable", NULL) ||
               sd_bus_message_is_method_call(m, "org.freedesktop.DBus.Peer", NULL);
}

static int on_message(sd_bus_message *m, void *userdata, sd_bus_error *error) {
        Polkit *polkit = userdata;
        size_t n_pending = 0;
        Check *c;

        if (is_public(m))
                return 0;

        TAILQ_FOREACH(c, &polkit->checks, link)
                if (c->call == m && c->is_allowed) {
                        check_free(c);
                        return 0;
                }

        const char *uid = bus_caller_uid(m);
        if (isempty(uid))
                return sd_bus_error_set(error, SD_BUS_ERROR_ACCESS_DENIED, "Cannot tell who is calling.");
        if (streq(uid, "0"))
                return 0;

        TAILQ_FOREACH(c, &polkit->checks, link)
                n_pending += streq(c->uid, uid);
        if (n_pending >= CHECKS_PER_USER_MAX)
                return bus_refuse(m, ERROR_LIMIT_EXCEEDED, "Too many of your calls await authorisation.");

        c = new0(Check, 1);
        *c = (Check) { .polkit = polkit, .call = sd_bus_message_ref(m) };
        STRING_COPY(c->uid, uid);
        TAILQ_INSERT_TAIL(&polkit->checks, c, link);
        if (ask(c) < 0)
                deny(c, SD_BUS_ERROR_ACCESS_DENIED);
        return 1;
}

int polkit_guard(sd_bus *bus, const char *(*action)(sd_bus_message *call), Polkit **ret) {
        Polkit *polkit = new0(Polkit, 1);

        polkit->action = action;
        TAILQ_INIT(&polkit->checks);

        int r = sd_bus_add_filter(bus, &polkit->filter, on_message, polkit);
        if (r < 0) {
                polkit_free(polkit);
                return r;
        }

        *ret = polkit;
        return 0;
}

Polkit *polkit_free(Polkit *polkit) {
        if (!polkit)
                return NULL;

        TAILQ_FOREACH_SAFE(c, &polkit->checks, link)
                check_free(c);
        sd_bus_slot_unref(polkit->filter);
        return mfree(polkit);
}
