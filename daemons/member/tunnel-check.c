/* Asks another machine whether it exposes a service to this one, for a caller on the bus. */

#include "member/tunnel-private.h"

typedef struct ServiceCheck {
        LIST_ENTRY(ServiceCheck) link;
        sd_bus_message *call;
        ServiceAddress address;
        Call *session;
} ServiceCheck;

static void check_free(ServiceCheck *c) {
        session_abort(c->session, &tunnels_stopping);
        LIST_REMOVE(c, link);
        sd_bus_message_unref(c->call);
        free(c);
}

void checks_cancel(Tunnels *tunnels) {
        LIST_FOREACH_SAFE(c, &tunnels->checks, link)
                check_free(c);
}

/* The other machine answers a check by refusing its session. */
static void on_check_close(const Error *error, void *userdata) {
        ServiceCheck *c = userdata;
        Error explained;

        if (!error || error->code == ERROR_ALREADY_EXISTS)
                (void) sd_bus_reply_method_return(c->call, NULL);
        else {
                peer_explain(&c->address, error, &explained);
                (void) bus_reply_error(c->call, &explained);
        }

        c->session = NULL;
        check_free(c);
}

static void on_check_input(Call *session, void *userdata) {
        buffer_done(call_input(session));
}

void check_start(Tunnels *tunnels, Link *link, const ServiceAddress *address, sd_bus_message *call) {
        static const CallHandler handler = { .on_input = on_check_input, .on_close = on_check_close };
        _cleanup_free_ char *service = xasprintf(CHECK_PREFIX "%s", address->service);
        ServiceCheck *c = new0(ServiceCheck, 1);

        *c = (ServiceCheck) { .call = sd_bus_message_ref(call), .address = *address };
        LIST_INSERT_HEAD(&tunnels->checks, c, link);
        c->session = link_open_session(link, service, &handler, c);
}
