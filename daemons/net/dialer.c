#include <sys/socket.h>

#include "base/network.h"
#include "base/parse.h"
#include "base/proxy.h"
#include "net/base64url.h"
#include "net/connector.h"
#include "net/proxy-answer.h"

#define TUNNEL_TIMEOUT (10 * USEC_PER_SEC)

struct Dialer {
        sd_event *event;
        DialHandler handler;
        void *userdata;

        Connector *connector;
        sd_event_source *io, *timeout;
        Error error;

        /* With a proxy. */
        Proxy proxy;
        char *target;
        int fd;
        Buffer request, answer;
};

static int on_failed(sd_event_source *source, usec_t now, void *userdata) {
        Dialer *d = userdata;
        Error error = d->error;

        d->io = sd_event_source_disable_unref(d->io);
        d->timeout = sd_event_source_disable_unref(d->timeout);
        d->handler(-1, &error, d->userdata);
        return 0;
}

static int fail_tunnel(Dialer *d, const char *what) {
        _cleanup_free_ char *proxy = format_address(d->proxy.host, d->proxy.port);

        (void) error_set(&d->error, ERROR_STREAM_ERROR, "Asked for %s, the proxy %s %s", d->target, proxy,
                         what);
        return on_failed(NULL, 0, d);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        return fail_tunnel(userdata, "does not answer. Check that it can reach the relay.");
}

static const char *remedy_for(int status) {
        if (status == 407)
                return "It wants a valid user and password: give them as http://USER:PASSWORD@HOST:PORT in "
                       "HTTPS_PROXY when joining, or in Proxy= in network.conf.";
        if (status == 401 || status == 403)
                return "Check its user and password in network.conf, and have it allow CONNECT to that host "
                       "and "
                       "port. Many allow only port 443. Or list the host in NoProxy=.";
        return "Check that it can reach the relay, or list the host in NoProxy= in network.conf.";
}

static int on_tunnel_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Dialer *d = userdata;
        bool is_asking = d->request.size > 0;
        ssize_t n = is_asking ? send(fd, buffer_bytes(&d->request).data, d->request.size, MSG_NOSIGNAL) :
                                recv(fd, buffer_reserve(&d->answer, KIB), KIB, 0);

        if (n < 0 && errno == EAGAIN)
                return 0;
        if (n <= 0)
                return fail_tunnel(d, "hung up. Check Proxy= in network.conf.");
        if (is_asking) {
                buffer_consume(&d->request, n);
                return sd_event_source_set_io_events(source, d->request.size > 0 ? EPOLLOUT : EPOLLIN);
        }

        /* In TLS the client speaks first, so none of this is the relay's. */
        d->answer.size += n;

        int status = proxy_answer_status(buffer_bytes(&d->answer));
        if (status == 0)
                return 0;
        if (status < 0)
                return fail_tunnel(d, "does not answer in HTTP. Check Proxy= in network.conf.");
        if (status / 100 != 2) {
                _cleanup_free_ char *what = xasprintf("answers HTTP %d. %s", status, remedy_for(status));

                return fail_tunnel(d, what);
        }

        d->io = sd_event_source_disable_unref(d->io);
        d->timeout = sd_event_source_disable_unref(d->timeout);
        d->handler(TAKE_FD(d->fd), NULL, d->userdata);
        return 0;
}

static void on_proxy_connected(int fd, const Error *error, void *userdata) {
        Dialer *d = userdata;

        d->fd = fd;
        if (fd >= 0 && sd_event_add_io(d->event, &d->io, fd, EPOLLOUT, on_tunnel_io, d) >= 0)
                return timer_arm(d->event, &d->timeout, TUNNEL_TIMEOUT, on_timeout, d);

        (void) error_set(&d->error, ERROR_STREAM_ERROR, "%s That is the proxy: see Proxy= in network.conf.",
                         error ? error->message : "Cannot watch a socket.");
        (void) on_failed(NULL, 0, d);
}

static void compose_request(Dialer *d) {
        buffer_printf(&d->request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", d->target, d->target);
        if (d->proxy.credentials) {
                _cleanup_free_ char *encoded = base64_encode(bytes_from_string(d->proxy.credentials));

                buffer_printf(&d->request, "Proxy-Authorization: Basic %s\r\n", encoded);
        }
        buffer_printf(&d->request, "\r\n");
}

Dialer *dialer_new(sd_event *event, const char *host, uint16_t port, DialHandler handler, void *userdata) {
        _cleanup_network_ NetworkConfig config = {};
        Dialer *d = new0(Dialer, 1);

        *d = (Dialer) { .event = event, .handler = handler, .userdata = userdata, .fd = -1 };

        if (network_config_load(&config, &d->error) < 0) {
                d->error.code = ERROR_STREAM_ERROR;
                timer_arm(event, &d->timeout, 0, on_failed, d);
        } else if (config.proxy && !proxy_is_bypassed(config.no_proxy, host, port) &&
                   proxy_parse(config.proxy, &d->proxy) >= 0) {
                d->target = format_address(host, port);
                compose_request(d);
                d->connector = connector_new(event, d->proxy.host, d->proxy.port, on_proxy_connected, d);
        } else
                d->connector = connector_new(event, host, port, handler, userdata);
        return d;
}

Dialer *dialer_free(Dialer *d) {
        if (!d)
                return NULL;

        connector_free(d->connector);
        sd_event_source_disable_unref(d->io);
        sd_event_source_disable_unref(d->timeout);
        safe_close(d->fd);
        proxy_done(&d->proxy);
        free(d->target);
        buffer_done(&d->request);
        buffer_done(&d->answer);
        return mfree(d);
}
