#include "base/log.h"
#include "member/tunnel-private.h"

#define RETRY_INTERVAL (2 * USEC_PER_SEC)

int port_adopt(Port *p, int fd, Error *error) {
        int r = listener_add(p->event, fd, p->handler, p->userdata, &p->listener, error);

        p->fd = fd;
        if (r < 0)
                port_close(p);
        return r;
}

int port_bind(Port *p, Error *error) {
        int fd = socket_address_listen(&p->address, error);

        /* A host without IPv6. */
        if (fd == -EAFNOSUPPORT && IN6_IS_ADDR_UNSPECIFIED(&p->address.v6.sin6_addr)) {
                p->address.any.sa_family = AF_INET;
                fd = socket_address_listen(&p->address, error);
        }
        return fd < 0 ? fd : port_adopt(p, fd, error);
}

static int on_retry(sd_event_source *source, usec_t now, void *userdata) {
        port_insist(userdata);
        return 0;
}

void port_insist(Port *p) {
        Error error;

        if (port_bind(p, &error) >= 0) {
                p->problem = mfree(p->problem);
                return;
        }

        if (!p->problem)
                log_warning("%s Trying again.", error.message);
        string_replace(&p->problem, error.message);
        timer_arm(p->event, &p->retry, RETRY_INTERVAL, on_retry, p);
}

void port_close(Port *p) {
        if (p->listener) {
                p->listener = listener_free(p->listener);
                safe_close(p->fd);
        }
        p->retry = sd_event_source_disable_unref(p->retry);
        p->problem = mfree(p->problem);
}
