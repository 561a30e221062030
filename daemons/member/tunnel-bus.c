#include <fcntl.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "base/log.h"
#include "base/text.h"
#include "member/tunnel-private.h"

#define TUNNELS_MAX 4096

static int check_ready(const Tunnels *tunnels, Error *error) {
        if (tunnels->stop_timer)
                return error_set(error, ERROR_DAEMON_UNREACHABLE, "%s", tunnels_stopping.message);
        if (tunnels->n_tunnels >= TUNNELS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A daemon has at most %d tunnels. Remove some.", TUNNELS_MAX);
        return member_require_joined(tunnels->member, error);
}

static int read_address(const Tunnels *tunnels, sd_bus_message *call, ServiceAddress *ret, Error *error) {
        const char *text = "";

        (void) sd_bus_message_read(call, "s", &text);
        return service_address_parse(text, ret, error) < 0 ? -EINVAL : check_ready(tunnels, error);
}

typedef struct Exposure {
        ServiceAddress address;
        Target target;
        char **allow;
} Exposure;

static void exposure_done(Exposure *e) {
        strv_free(e->allow);
}

static int read_exposure(const Tunnels *tunnels, sd_bus_message *call, bool is_stored, Exposure *ret,
                         Error *error) {
        const char *service = "", *target = "", *allow = "";

        (void) sd_bus_message_read(call, "sss", &service, &target, &allow);
        _cleanup_free_ char *trimmed = text_trimmed(target);

        if (service_name_parse(service, ret->address.service, error) < 0 ||
            target_parse(trimmed, &ret->target, error) < 0 ||
            allow_parse(isempty(allow) ? DEFAULT_ALLOW : allow, &ret->allow, error) < 0 ||
            check_ready(tunnels, error) < 0 ||
            target_check(&ret->target, tunnels->member->daemon, error) < 0)
                return -EINVAL;

        const Tunnel *old = exposure_find(tunnels, ret->address.service);
        if (old && !(old->is_stored && is_stored))
                return error_set(
                        error, ERROR_ALREADY_EXISTS,
                        "%s is exposed already. Choose another name, or run `nfltrctl tunnels --remove "
                        "%s`.",
                        old->address.service, old->address.service);
        return 0;
}

static void swap_exposure(Tunnel *t, Exposure *e) {
        e->target = EXCHANGE(t->target, e->target);
        e->allow = EXCHANGE(t->allow, e->allow);
}

/* Returns MACHINE/SERVICE. */
static char *announce_exposure(const Tunnel *t, sd_bus_message *call) {
        _cleanup_free_ char *target = target_format(&t->target), *allow = strv_join(t->allow, ", ");

        log_record(RECORD(TUNNEL_MADE, .uid = bus_caller_uid(call)), "Exposed %s as %s to %s.", target,
                   t->address.service, allow);
        tunnels_notify_peers(t->tunnels);
        return xasprintf("%s/%s", member_identity(t->tunnels->member)->self.name, t->address.service);
}

static int method_expose(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_(exposure_done) Exposure wanted = {};
        Error error;

        if (read_exposure(userdata, call, false, &wanted, &error) < 0)
                return bus_reply_error(call, &error);

        _cleanup_(tunnel_freep) Tunnel *t = tunnel_new(userdata, TUNNEL_EXPOSURE, &wanted.address);
        _cleanup_close_ int notes = tunnel_attach_client(t, &error);
        if (notes < 0)
                return bus_reply_error(call, &error);

        swap_exposure(t, &wanted);
        _cleanup_free_ char *address = announce_exposure(TAKE_PTR(t), call);
        return sd_bus_reply_method_return(call, "sh", address, notes);
}

static int method_store_exposure(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_(exposure_done) Exposure other = {};
        Error error;

        if (read_exposure(userdata, call, true, &other, &error) < 0)
                return bus_reply_error(call, &error);

        Tunnel *old = exposure_find(userdata, other.address.service),
               *t = old ?: tunnel_new(userdata, TUNNEL_EXPOSURE, &other.address);

        t->is_stored = true;
        swap_exposure(t, &other);
        if (tunnels_save(userdata, &error) < 0) {
                swap_exposure(t, &other);
                if (!old)
                        tunnel_free(t);
                return bus_reply_error(call, &error);
        }

        exposure_review(t,
                        t->target.port != other.target.port || !streq(t->target.place, other.target.place));
        _cleanup_free_ char *address = announce_exposure(t, call);
        return sd_bus_reply_method_return(call, "s", address);
}

static void announce_forward(const Tunnel *t, sd_bus_message *call) {
        log_record(RECORD(TUNNEL_MADE, .machine = t->address.machine, .uid = bus_caller_uid(call)),
                   "Forwarding %s to %s/%s.", t->listen, t->address.machine, t->address.service);
}

static char *name_listener(int fd) {
        union {
                SocketAddress ip;
                struct sockaddr_un local;
        } bound = { .local = {} };

        (void) getsockname(fd, &bound.ip.any, &(socklen_t) { sizeof(bound) });
        if (bound.ip.any.sa_family != AF_UNIX)
                return socket_address_format(&bound.ip);

        _cleanup_free_ char *name =
                xasprintf("unix:%.*s", (int) sizeof(bound.local.sun_path), bound.local.sun_path);
        return text_line(bytes_from_string(name), HOST_PORT_SIZE);
}

static int adopt_listener(Tunnel *t, sd_bus_message *call, Error *error) {
        int fd = -1;

        if (sd_bus_message_read(call, "h", &fd) < 0 || sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, true) <= 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "That is not a listening stream socket.");
        if ((fd = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
                return error_set_errno(error, errno, "Cannot take the socket: %m");

        t->listen = name_listener(fd);
        return port_adopt(&t->port, fd, error);
}

static int method_forward(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_close_ int notes = -1;
        ServiceAddress address;
        Error error;

        if (read_address(userdata, call, &address, &error) < 0)
                return bus_reply_error(call, &error);

        _cleanup_(tunnel_freep) Tunnel *t = tunnel_new(userdata, TUNNEL_FORWARD, &address);
        if (adopt_listener(t, call, &error) < 0 || (notes = tunnel_attach_client(t, &error)) < 0)
                return bus_reply_error(call, &error);

        announce_forward(TAKE_PTR(t), call);
        return sd_bus_reply_method_return(call, "h", notes);
}

/* So that asking twice is harmless. Port 0 matches any. */
static const Tunnel *find_stored_forward(const Tunnels *tunnels, const ServiceAddress *address,
                                         SocketAddress wanted) {
        bool takes_any_port = wanted.v4.sin_port == 0;
        const Tunnel *t;

        TAILQ_FOREACH(t, &tunnels->all, link) {
                if (takes_any_port)
                        wanted.v4.sin_port = t->port.address.v4.sin_port;

                _cleanup_free_ char *listen = socket_address_format(&wanted);
                if (t->kind == TUNNEL_FORWARD && t->is_stored && streq(t->listen, listen) &&
                    streq(t->address.machine, address->machine) &&
                    streq(t->address.service, address->service))
                        break;
        }
        return t;
}

static int method_store_forward(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        ServiceAddress address;
        SocketAddress wanted;
        const char *listen;
        Error error;

        if (read_address(userdata, call, &address, &error) < 0 ||
            socket_address_parse(sd_bus_message_read(call, "s", &listen) > 0 ? listen : "", "localhost",
                                 &wanted, &error) < 0)
                return bus_reply_error(call, &error);

        const Tunnel *same = find_stored_forward(userdata, &address, wanted);
        if (same)
                return sd_bus_reply_method_return(call, "s", same->listen);

        _cleanup_(tunnel_freep) Tunnel *t = tunnel_new(userdata, TUNNEL_FORWARD, &address);

        t->is_stored = true;
        t->port.address = wanted;
        if (port_bind(&t->port, &error) < 0)
                return bus_reply_error(call, &error);

        t->listen = socket_address_format(&t->port.address);
        if (tunnels_save(userdata, &error) < 0)
                return bus_reply_error(call, &error);

        announce_forward(t, call);
        return sd_bus_reply_method_return(call, "s", TAKE_PTR(t)->listen);
}

static int method_dial(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        ServiceAddress address;
        Error error;
        int ends[2];

        if (read_address(userdata, call, &address, &error) < 0)
                return bus_reply_error(call, &error);

        _cleanup_(tunnel_freep) Tunnel *t = tunnel_new(userdata, TUNNEL_DIAL, &address);
        _cleanup_close_ int notes = tunnel_attach_client(t, &error);
        if (notes < 0)
                return bus_reply_error(call, &error);
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;

        t->far_end = ends[1];
        (void) fcntl(ends[0], F_SETFL, O_NONBLOCK);
        if (tunnel_carry(t, ends[0], &error) < 0)
                return bus_reply_error(call, &error);
        return sd_bus_reply_method_return(call, "hh", TAKE_PTR(t)->far_end, notes);
}

static int method_check_service(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        Tunnels *tunnels = userdata;
        ServiceAddress address;
        Error error;
        Link *link;

        if (read_address(tunnels, call, &address, &error) < 0 ||
            peer_choose_link(tunnels, address.machine, &link, &error) < 0)
                return bus_reply_error(call, &error);

        check_start(tunnels, link, &address, call);
        return 1;
}

/* An exposure goes by SERVICE, a forward by its listener or the port alone, and any by MACHINE/SERVICE. */
static bool goes_by(const Tunnel *t, const char *name) {
        bool is_exposure = t->kind == TUNNEL_EXPOSURE;
        _cleanup_free_ char *address = xasprintf(
                "%s/%s", is_exposure ? member_identity(t->tunnels->member)->self.name : t->address.machine,
                t->address.service);

        if (strcaseeq(name, address) || (is_exposure && strcaseeq(name, t->address.service)))
                return true;

        const char *port = startswith(name, "localhost:") ?: name;

        return t->listen && (streq(name, t->listen) || streq(port, strrchr(t->listen, ':') + 1));
}

static int method_remove_tunnel(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        static const Error removed = { ERROR_TUNNEL_CLOSED, "The tunnel was removed." };
        Tunnels *tunnels = userdata;
        bool must_save = false;
        uint32_t n_removed = 0;
        const char *name;
        Error error;

        int r = sd_bus_message_read(call, "s", &name);
        if (r < 0)
                return r;

        TAILQ_FOREACH_SAFE(t, &tunnels->all, link)
                if (goes_by(t, name))
                        must_save |= EXCHANGE(t->is_stored, false);

        if (must_save && tunnels_save(tunnels, &error) < 0) {
                TAILQ_FOREACH_SAFE(t, &tunnels->all, link)
                        t->is_stored = !t->client;
                return bus_reply_error(call, &error);
        }

        TAILQ_FOREACH_SAFE(t, &tunnels->all, link)
                if (goes_by(t, name)) {
                        log_record(RECORD(TUNNEL_REMOVED, .uid = bus_caller_uid(call)), "Removed %s %s.",
                                   t->kind == TUNNEL_EXPOSURE ? "the exposure of" : "a tunnel to",
                                   t->address.service);
                        tunnel_end(t, &removed);
                        n_removed++;
                }
        return sd_bus_reply_method_return(call, "u", n_removed);
}

static int get_tunnels(sd_bus *bus, const char *path, const char *interface, const char *property,
                       sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        _cleanup_json_ Json *description = tunnels_describe(userdata);
        _cleanup_free_ char *text = json_format_for_bus(description);

        return sd_bus_message_append(reply, "s", text);
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        SD_BUS_PROPERTY("Tunnels", "s", get_tunnels, 0, SD_BUS_VTABLE_PROPERTY_EXPLICIT),
        BUS_METHOD("Expose", SD_BUS_ARGS("s", service, "s", target, "s", allow),
                   SD_BUS_RESULT("s", address, "h", notes), method_expose),
        BUS_METHOD("StoreExposure", SD_BUS_ARGS("s", service, "s", target, "s", allow),
                   SD_BUS_RESULT("s", address), method_store_exposure),
        BUS_METHOD("Forward", SD_BUS_ARGS("s", address, "h", listener), SD_BUS_RESULT("h", notes),
                   method_forward),
        BUS_METHOD("StoreForward", SD_BUS_ARGS("s", address, "s", listen), SD_BUS_RESULT("s", bound),
                   method_store_forward),
        BUS_METHOD("Dial", SD_BUS_ARGS("s", address), SD_BUS_RESULT("h", stream, "h", notes), method_dial),
        BUS_METHOD("CheckService", SD_BUS_ARGS("s", address), SD_BUS_NO_RESULT, method_check_service),
        BUS_METHOD("RemoveTunnel", SD_BUS_ARGS("s", name), SD_BUS_RESULT("u", n_removed),
                   method_remove_tunnel),
        SD_BUS_VTABLE_END,
};

int tunnels_add_object(Tunnels *tunnels, sd_bus *bus) {
        return sd_bus_add_object_vtable(bus, NULL, tunnels->member->handler->path, TUNNELS_INTERFACE, vtable,
                                        tunnels);
}
