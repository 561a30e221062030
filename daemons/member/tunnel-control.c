/* The session of each link on which its ends tell each other their revocations and direct addresses. */

#include <ifaddrs.h>
#include <net/if.h>

#include "base/log.h"
#include "member/tunnel-private.h"
#include "tunnel.pb-c.h"

/* No service has such a name. */
#define CONTROL_SERVICE "_control"
#define NOTICE_SIZE_MAX (4 * MIB)

static bool is_wildcard(const SocketAddress *a) {
        return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == INADDR_ANY :
                                             IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr);
}

static bool is_local(const SocketAddress *a) {
        if (a->any.sa_family == AF_INET)
                return ntohl(a->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        return IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr) || IN6_IS_ADDR_LINKLOCAL(&a->v6.sin6_addr);
}

static void add_interface(const struct ifaddrs *interface, const SocketAddress *bound, char ***addresses) {
        SocketAddress a = { .v6 = {} };

        if (!interface->ifa_addr || !(interface->ifa_flags & IFF_UP))
                return;

        int family = interface->ifa_addr->sa_family;
        if (family != AF_INET && family != bound->any.sa_family)
                return;

        memcpy(&a, interface->ifa_addr, family == AF_INET ? sizeof(a.v4) : sizeof(a.v6));
        a.v4.sin_port = bound->v4.sin_port;
        if (!is_local(&a))
                strv_take(addresses, socket_address_format(&a));
}

static char **direct_addresses(const Tunnels *t) {
        const SocketAddress *bound = &t->direct_port.address;
        struct ifaddrs *interfaces;
        char **addresses = NULL;

        if (bound->any.sa_family == AF_UNSPEC)
                return NULL;

        if (!isempty(t->settings.direct_address))
                strv_add(&addresses, t->settings.direct_address);
        else if (!is_wildcard(bound))
                strv_take(&addresses, socket_address_format(bound));
        else if (getifaddrs(&interfaces) < 0)
                (void) log_warning_errno(errno,
                                         "Cannot list this machine's addresses. Set DirectAddress=: %m");
        else {
                for (const struct ifaddrs *i = interfaces;
                     i && strv_length(addresses) < DIRECT_ADDRESSES_MAX; i = i->ifa_next)
                        add_interface(i, bound, &addresses);
                freeifaddrs(interfaces);
        }
        return addresses;
}

void tie_notify(Tie *t) {
        Tunnel__Notice notice = TUNNEL__NOTICE__INIT;
        _cleanup_strv_ char **addresses = NULL;
        _cleanup_buffer_ Buffer framed = {};

        t->owes_notice = !t->control || !t->is_open || call_backlog(t->control) > 0;
        if (t->owes_notice)
                return;

        if (!t->peer && exposures_allow_any(t->tunnels, link_peer(t->wire)))
                addresses = direct_addresses(t->tunnels);
        notice.revocations = (Trust__Revocations *) &member_identity(t->tunnels->member)->revocations;
        notice.direct_addresses = addresses;
        notice.n_direct_addresses = strv_length(addresses);
        frame_pack(&framed, &notice);
        call_forward(t->control, &framed);
}

static int take_notices(Tie *t, size_t *n_revocations) {
        for (;;) {
                _cleanup_proto_ Tunnel__Notice *notice = NULL;

                int r = frame_take(&t->notices, NOTICE_SIZE_MAX, &tunnel__notice__descriptor, &notice);
                if (r <= 0)
                        return r;

                if (notice->revocations)
                        *n_revocations += identity_add_revocations(member_identity(t->tunnels->member),
                                                                   notice->revocations);
                if (t->peer)
                        peer_learn_addresses(t->peer, notice->direct_addresses, notice->n_direct_addresses);
        }
}

static void on_control_input(Call *call, void *userdata) {
        Tie *t = userdata;
        ChannelGroup *channels = &t->tunnels->member->channels;
        size_t size = call_input(call)->size, n_revocations = 0;

        buffer_move(&t->notices, call_input(call));
        call_credit(call, size);

        if (take_notices(t, &n_revocations) < 0)
                tie_close(t, &(Error) { ERROR_STREAM_ERROR, "The other machine sent a malformed message." });
        else
                call_keep(call, t->notices.capacity, size > 0);

        /* Last, since it may close any tie. */
        if (n_revocations > 0)
                channel_group_note_revocations(channels);
}

static void on_control_sent(Call *call, size_t n, void *userdata) {
        Tie *t = userdata;

        if (t->owes_notice)
                tie_notify(t);
}

static void on_control_close(const Error *error, void *userdata) {
        Tie *t = userdata;

        t->control = NULL;
        buffer_done(&t->notices);
}

static const CallHandler control_handler = { on_control_input, on_control_sent, on_control_close };

void tie_open_control(Tie *t) {
        t->control = link_open_session(t->wire, CONTROL_SERVICE, &control_handler, t);
}

bool tie_take_control(Tie *t, Call *session, const char *service) {
        if (t->control || !streq(service, CONTROL_SERVICE))
                return false;

        call_set_handler(t->control = session, &control_handler, t);
        session_accept(session);
        tie_notify(t);
        return true;
}

void tie_end_control(Tie *t, const Error *why) {
        t->control = session_abort(t->control, why);
        buffer_done(&t->notices);
}
