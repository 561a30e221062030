/* Names that the daemons link against. This file sees none of their declarations. */

#include <stdlib.h>

void host_give_up(const void *error);

/* The real one never returns. Here it does, but nothing that the daemon does afterwards has any effect. */
void daemon_die(const void *error);
void daemon_die(const void *error) {
        host_give_up(error);
}

void relay_checks_cancel(void *member);
void relay_checks_cancel(void *member) {
}

/* No simulated machine has a tunnel. */
void *tunnels_new(void *member);
void *tunnels_new(void *member) {
        return NULL;
}
void *tunnels_free(void *tunnels) __attribute__((alias("tunnels_new")));
void tunnels_take_identity(void *tunnels) __attribute__((alias("relay_checks_cancel")));
void tunnels_spread_revocations(void *tunnels) __attribute__((alias("relay_checks_cancel")));

void tunnels_configure(void *tunnels, const void *settings);
void tunnels_configure(void *tunnels, const void *settings) {
}

int passthrough_take(void *manager, int fd);
int passthrough_take(void *manager, int fd) {
        return 0;
}

int visit_is_meant(const void *client, const void *headers);
int visit_is_meant(const void *client, const void *headers) {
        return 0;
}

static void nothing(void) {
}

/* No machine has a share. */
#define IDLE(name) void name(void) __attribute__((alias("nothing")))
IDLE(sharer_follow_uplink);
IDLE(sharer_start);
IDLE(sharer_stop);

static void unreachable(void) {
        abort();
}

/* Only joining, revoking, git, health and plain HTTP use these. */
#define ABSENT(name) void name(void) __attribute__((alias("unreachable")))
ABSENT(absent_remove_tree);
ABSENT(cipher_binding);
ABSENT(call_allow_body);
ABSENT(call_finish_with_text);
ABSENT(call_header);
ABSENT(call_is_body_coming);
ABSENT(call_respond);
ABSENT(health_serve_call);
ABSENT(health_serve_request);
ABSENT(helper_remove);
ABSENT(helper_start);
ABSENT(identity_revoke);
ABSENT(identity_save);
ABSENT(join_start);
ABSENT(member_add_object);
ABSENT(owner_on_incoming);
ABSENT(owner_on_leaving_relay);
ABSENT(petition_bus_changed);
ABSENT(preparation_take_piece);
ABSENT(serve_append_stream);
ABSENT(tunnels_add_metrics);
ABSENT(tunnels_drop_identity);
ABSENT(tunnels_on_link);
ABSENT(share_busy);
ABSENT(share_takes_connection);
ABSENT(sharer_add_metrics);
ABSENT(visit_check);
ABSENT(visit_refuse);
ABSENT(visit_start);
ABSENT(visitor_keep_alive);
