#include <sys/socket.h>

#include "base/parse.h"
#include "link-rig.h"

static LinkRig *current;

static void on_input(Call *call, void *userdata) {
        SessionEnd *end = userdata;
        size_t n = call_input(call)->size;

        if (end->is_stuck)
                return;

        buffer_move(&end->received, call_input(call));
        end->has_seen_end = call_input_ended(call);
        call_credit(call, n);
}

static void on_session_close(const Error *error, void *userdata) {
        SessionEnd *end = userdata;

        assert(!end->is_closed);
        end->call = NULL;
        end->is_closed = true;
        end->error = error ? *error : (Error) {};
}

static const CallHandler session_handler = { .on_input = on_input, .on_close = on_session_close };

void session_end_resume(SessionEnd *end) {
        end->is_stuck = false;
        on_input(end->call, end);
}

static int on_open(Link *link, const Principal *peer, void *userdata, Error *error) {
        LinkEnd *end = userdata;

        end->is_open = true;
        return end->refuses_peer ? error_set(error, ERROR_PEER_UNTRUSTED, "Not you.") : 0;
}

static void on_session(Link *link, Call *session, const char *service, void *userdata) {
        uint64_t number;

        if (parse_unsigned(service, 0, RIG_SESSIONS_MAX - 1, &number) < 0)
                session_abort(session, &(Error) { ERROR_NOT_FOUND, "100% unknown, naïvely." });
        else if (current->target.port > 0)
                (void) splice_connect(current->event, session, &current->target, on_session_close,
                                      &current->taken[number]);
        else {
                current->taken[number].call = session;
                call_set_handler(session, &session_handler, &current->taken[number]);
                session_accept(session);
        }
}

static void on_close(Link *link, const Error *error, void *userdata) {
        LinkEnd *end = userdata;

        end->link = NULL;
        end->error = *error;
}

static void start(LinkEnd *end, LinkSettings settings) {
        static const LinkHandler handler = { on_open, on_session, on_close };
        int pair[2];

        must_succeed(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
        end->fd = pair[0];
        settings.identity = end->identity = identity_new();
        end->link = link_on_socket(current->event, pair[1], &settings, &handler, end);
}

LinkRig *link_rig_new(LinkSettings taker_settings) {
        current = new0(LinkRig, 1);
        must_succeed(sd_event_new(&current->event) >= 0);
        taker_settings.takes_sessions = true;
        start(&current->opener, (LinkSettings) { .dead_after = taker_settings.dead_after });
        start(&current->taker, taker_settings);
        return current;
}

static void stop(LinkEnd *end) {
        link_close(end->link, NULL);
        safe_close(end->fd);
        buffer_done(&end->waiting);
        identity_free(end->identity);
}

void link_rig_free(LinkRig *rig) {
        rig->opener.link = link_close(rig->opener.link, NULL);
        rig->taker.link = link_close(rig->taker.link, NULL);
        link_rig_settle(rig);
        stop(&rig->opener);
        stop(&rig->taker);
        for (size_t i = 0; i < RIG_SESSIONS_MAX; i++) {
                buffer_done(&rig->opened[i].received);
                buffer_done(&rig->taken[i].received);
        }
        sd_event_unref(rig->event);
        free(rig);
}

static bool pass(const LinkEnd *from, LinkEnd *to) {
        ssize_t n_read = read(from->fd, buffer_reserve(&to->waiting, 64 * KIB), 64 * KIB);

        to->waiting.size += MAX(n_read, (ssize_t) 0);
        if (n_read == 0 && to->waiting.size == 0)
                (void) shutdown(to->fd, SHUT_WR);

        ssize_t n_sent = send(to->fd, buffer_bytes(&to->waiting).data, to->waiting.size, MSG_NOSIGNAL);
        if (n_sent > 0)
                buffer_consume(&to->waiting, n_sent);
        return n_read > 0 || n_sent > 0;
}

void link_rig_settle(LinkRig *rig) {
        for (unsigned n_quiet = 0; n_quiet < 2;) {
                bool has_moved = !rig->is_cut && pass(&rig->opener, &rig->taker);

                has_moved |= !rig->is_cut && pass(&rig->taker, &rig->opener);
                has_moved |= sd_event_run(rig->event, 0) > 0;
                n_quiet = has_moved ? 0 : n_quiet + 1;
        }
}

SessionEnd *link_rig_open(LinkRig *rig, unsigned number) {
        _cleanup_free_ char *service = xasprintf(number < RIG_SESSIONS_MAX ? "%u" : "x%u", number);
        SessionEnd *end = &rig->opened[number % RIG_SESSIONS_MAX];

        end->call = link_open_session(rig->opener.link, service, &session_handler, end);
        return end;
}
