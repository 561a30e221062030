#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/json.h"
#include "member/tether.h"

/* A command that does not read misses notes past this, which leaves room for the last. */
#define NOTES_BACKLOG_MAX (32 * KIB)

struct Tether {
        sd_event_source *source;
        void (*on_gone)(void *userdata);
        void *userdata;
};

static int on_hang_up(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        const Tether *t = userdata;

        t->on_gone(t->userdata);
        return 0;
}

int tether_new(sd_event *event, void (*on_gone)(void *userdata), void *userdata, Tether **ret,
               Error *error) {
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_set_errno(error, errno, "Cannot make a socket: %m");

        _cleanup_close_ int ours = ends[0], theirs = ends[1];
        _cleanup_free_ Tether *t = new0(Tether, 1);

        *t = (Tether) { .on_gone = on_gone, .userdata = userdata };
        int r = sd_event_add_io(event, &t->source, ours, EPOLLRDHUP, on_hang_up, t);
        if (r < 0)
                return error_set_errno(error, r, "Cannot watch a socket: %m");

        (void) sd_event_source_set_io_fd_own(t->source, true);
        TAKE_FD(ours);
        *ret = TAKE_PTR(t);
        return TAKE_FD(theirs);
}

Tether *tether_free(Tether *t) {
        if (t)
                sd_event_source_disable_unref(t->source);
        return mfree(t);
}

void tether_note(const Tether *t, const Error *error, bool is_last) {
        int backlog = 0;

        if (!t)
                return;

        int fd = sd_event_source_get_io_fd(t->source);
        if (!is_last && (ioctl(fd, SIOCOUTQ, &backlog) < 0 || (size_t) backlog > NOTES_BACKLOG_MAX))
                return;

        _cleanup_json_ Json *note = error ? json_new_error(error) : json_new_object();

        json_set_bool(note, "last", is_last);
        Bytes text = bytes_from_string(json_format(note));
        (void) send(fd, text.data, text.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}
