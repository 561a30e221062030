#include <netinet/in.h>

#include "link-recording.h"
#include "link-rig.h"
#include "net/link-private.h"
#include "unit.h"

#define say(end, text) call_write((end)->call, bytes_from_string(text))
#define assert_heard(end, text) assert_string_equal(buffer_string(&(end)->received), text)
#define assert_closed(end, expected)                      \
        do {                                              \
                assert_true((end)->is_closed);            \
                assert_code((end)->error.code, expected); \
        } while (false)

static const uint8_t zeros[MIB];

static int set_up(void **state) {
        *state = link_rig_new((LinkSettings) {});
        return 0;
}

static int tear_down(void **state) {
        link_rig_free(*state);
        return 0;
}

static void run_until(LinkRig *rig, const bool *condition) {
        for (unsigned i = 0; i < 2000 && !*condition; i++) {
                (void) sd_event_run(rig->event, 5 * USEC_PER_MSEC);
                link_rig_settle(rig);
        }
}

static void run_for(LinkRig *rig, usec_t length) {
        for (usec_t end = steady_now() + length; steady_now() < end; link_rig_settle(rig))
                (void) sd_event_run(rig->event, 5 * USEC_PER_MSEC);
}

static void either_end_half_closes_first(void **state) {
        LinkRig *rig = *state;

        for (unsigned i = 0; i < 2; i++) {
                link_rig_open(rig, i);
                link_rig_settle(rig);
                SessionEnd *first = i ? &rig->taken[i] : &rig->opened[i];
                SessionEnd *second = i ? &rig->opened[i] : &rig->taken[i];

                say(first, "question");
                call_end_output(first->call);
                link_rig_settle(rig);
                assert_true(second->has_seen_end && !first->has_seen_end && !first->is_closed);

                say(second, "answer");
                call_end_output(second->call);
                link_rig_settle(rig);
                assert_heard(second, "question");
                assert_heard(first, "answer");
                assert_closed(first, ERROR_NONE);
                assert_closed(second, ERROR_NONE);
        }
}

static void a_stuck_reader_holds_one_window_and_stalls_only_itself(void **state) {
        LinkRig *rig = *state;

        rig->taken[0].is_stuck = true;
        for (unsigned i = 0; i < 1000; i++)
                call_write(link_rig_open(rig, i)->call, BYTES(zeros, i == 0 ? MIB : 20 * KIB));
        link_rig_settle(rig);

        assert_int_equal(call_input(rig->taken[0].call)->size, 128 * KIB);
        for (unsigned i = 1; i < 1000; i++)
                assert_int_equal(rig->taken[i].received.size, 20 * KIB);

        session_end_resume(&rig->taken[0]);
        link_rig_settle(rig);
        assert_int_equal(rig->taken[0].received.size, MIB);
}

static void full_buffers_cut_the_longest_stalled_sessions(void **state) {
        Tally *tally = tally_new_alone(MIB);
        LinkRig *rig = link_rig_new((LinkSettings) { .tally = tally });
        SessionEnd *moving = link_rig_open(rig, 0);

        for (unsigned i = 1; i <= 20; i++) {
                rig->taken[i].is_stuck = true;
                call_write(link_rig_open(rig, i)->call, BYTES_OF(zeros));
                call_write(moving->call, BYTES_OF(zeros));
                link_rig_settle(rig);
                assert_in_range(tally->account->n_bytes, 128 * KIB, MIB);
        }

        assert_closed(&rig->opened[1], ERROR_LIMIT_EXCEEDED);
        assert_closed(&rig->taken[1], ERROR_LIMIT_EXCEEDED);
        assert_false(rig->taken[20].is_closed);
        assert_int_equal(rig->taken[0].received.size, 20 * MIB);

        link_rig_free(rig);
        assert_int_equal(tally->account->n_bytes, 0);
        tally_unref(tally);
}

static void windows_stop_growing_before_they_fill_the_buffers(void **state) {
        Tally *tally = tally_new_alone(32 * MIB);
        LinkRig *rig = link_rig_new((LinkSettings) { .tally = tally });

        link_rig_settle(rig);
        for (unsigned i = 0; i < 32; i++) {
                Call *call = link_rig_open(rig, i)->call;

                /* On so long a way every reader is fast. */
                rig->taker.link->round_trip = USEC_PER_MINUTE;
                call_write(call, BYTES_OF(zeros));
                link_rig_settle(rig);

                rig->taken[i].is_stuck = true;
                call_write(call, BYTES_OF(zeros));
                call_write(call, BYTES_OF(zeros));
                link_rig_settle(rig);
        }

        assert_false(rig->taken[0].is_closed);
        assert_true(call_input(rig->taken[0].call)->size > MIB);
        assert_int_equal(rig->taken[31].call->window, 128 * KIB);

        link_rig_free(rig);
        tally_unref(tally);
}

static void a_refusal_has_its_message_and_an_abort_its_code(void **state) {
        LinkRig *rig = *state;
        SessionEnd *refused = link_rig_open(rig, RIG_SESSIONS_MAX);

        link_rig_open(rig, 1);
        link_rig_open(rig, 2);
        link_rig_settle(rig);
        assert_closed(refused, ERROR_NOT_FOUND);
        assert_string_equal(refused->error.message, "100% unknown, naïvely.");
        assert_false(refused->has_seen_end);

        session_abort(rig->opened[1].call, &(Error) { ERROR_CONNECTION_RESET });
        session_abort(rig->taken[2].call, &(Error) { ERROR_TUNNEL_CLOSED });
        link_rig_settle(rig);
        assert_closed(&rig->taken[1], ERROR_CONNECTION_RESET);
        assert_closed(&rig->opened[2], ERROR_TUNNEL_CLOSED);
        assert_false(rig->taken[1].has_seen_end || rig->opened[2].has_seen_end);
}

static void a_refused_peer_learns_nothing_and_opens_nothing(void **state) {
        for (unsigned i = 0; i < 2; i++) {
                LinkRig *rig = link_rig_new((LinkSettings) {});

                (i ? &rig->taker : &rig->opener)->refuses_peer = true;
                say(link_rig_open(rig, 0), "secret");
                link_rig_settle(rig);
                assert_closed(&rig->opened[0], ERROR_PEER_UNTRUSTED);
                assert_string_equal(rig->opener.error.message, "Not you.");
                assert_true(!rig->taker.link && !rig->taken[0].is_closed);
                link_rig_free(rig);
        }
}

static void open_sessions_outlast_going_away(void **state) {
        for (unsigned i = 0; i < 2; i++) {
                LinkRig *rig = link_rig_new((LinkSettings) {});
                Error error;

                link_rig_open(rig, 0);
                link_rig_settle(rig);
                link_go_away(i ? rig->taker.link : rig->opener.link, USEC_INFINITY);
                /* This one crosses the news. */
                if (i)
                        link_rig_open(rig, 1);
                link_rig_settle(rig);
                assert_true(link_check_room(rig->opener.link, &error) < 0);
                assert_code(error.code, ERROR_GOING_AWAY);
                if (i)
                        assert_closed(&rig->opened[1], ERROR_GOING_AWAY);

                call_end_output(rig->opened[0].call);
                call_write(rig->taken[0].call, BYTES_OF(zeros));
                call_end_output(rig->taken[0].call);
                link_rig_settle(rig);
                assert_int_equal(rig->opened[0].received.size, MIB);
                assert_closed(&rig->opened[0], ERROR_NONE);
                assert_closed(&rig->taken[0], ERROR_NONE);
                assert_true(!rig->opener.link && !rig->taker.link);
                link_rig_free(rig);
        }
}

static void the_end_of_the_grace_is_no_clean_end(void **state) {
        LinkRig *rig = *state;

        link_rig_open(rig, 0);
        link_rig_settle(rig);
        link_go_away(rig->taker.link, USEC_PER_MSEC);
        run_until(rig, &rig->opened[0].is_closed);
        assert_closed(&rig->opened[0], ERROR_GOING_AWAY);
        assert_closed(&rig->taken[0], ERROR_GOING_AWAY);
}

static void the_taker_limits_the_sessions(void **state) {
        LinkRig *rig = link_rig_new((LinkSettings) { .n_sessions_max = 3 });
        unsigned n = 0;
        Error error;

        link_rig_settle(rig);
        while (link_check_room(rig->opener.link, &error) >= 0)
                link_rig_open(rig, n++);
        assert_int_equal(n, 3);
        assert_code(error.code, ERROR_LIMIT_EXCEEDED);

        session_abort(rig->opened[0].call, &error);
        link_rig_settle(rig);
        assert_int_equal(link_check_room(rig->opener.link, &error), 0);
        link_rig_free(rig);
}

static void an_idle_link_lives_and_a_silent_one_dies_at_both_ends(void **state) {
        LinkRig *rig = link_rig_new((LinkSettings) { .dead_after = USEC_PER_SEC });

        link_rig_open(rig, 0);
        run_for(rig, 3 * USEC_PER_SEC / 2);
        assert_false(rig->opened[0].is_closed);

        rig->is_cut = true;
        run_until(rig, &rig->opened[0].is_closed);
        run_until(rig, &rig->taken[0].is_closed);
        assert_closed(&rig->opened[0], ERROR_PEER_SILENT);
        assert_closed(&rig->taken[0], ERROR_PEER_SILENT);
        link_rig_free(rig);
}

static void neither_a_slow_start_nor_a_stalled_loop_is_the_peers_silence(void **state) {
        LinkRig *rig = link_rig_new((LinkSettings) { .dead_after = 600 * USEC_PER_MSEC });

        rig->is_cut = true;
        link_rig_open(rig, 0);
        run_for(rig, 700 * USEC_PER_MSEC);
        rig->is_cut = false;
        link_rig_settle(rig);
        assert_true(rig->opener.is_open && rig->taker.is_open);

        /* This waits in the socket while the loop stands still. */
        rig->is_cut = true;
        say(&rig->taken[0], "alive");
        link_rig_settle(rig);
        usleep(700 * USEC_PER_MSEC);
        rig->is_cut = false;
        link_rig_settle(rig);
        assert_heard(&rig->opened[0], "alive");
        assert_false(rig->opened[0].is_closed);
        link_rig_free(rig);
}

static uint8_t byte_at(unsigned session, size_t offset) {
        return (uint8_t) (session + offset % 251);
}

static void take_step(SessionEnd *end, unsigned number, size_t *n_sent, bool *has_ended, uint64_t *seed) {
        unsigned kind = roll(seed, 12);

        if (!end->call)
                return;
        if (kind < 6 && !*has_ended)
                for (unsigned n = roll(seed, 40), size = 1 + roll(seed, 4096); n > 0; n--) {
                        uint8_t piece[4096];

                        for (size_t i = 0; i < size; i++)
                                piece[i] = byte_at(number, (*n_sent)++);
                        call_write(end->call, BYTES(piece, size));
                }
        else if (kind < 8 && !EXCHANGE(*has_ended, true))
                call_end_output(end->call);
        else if (kind == 8)
                end->is_stuck = true;
        else if (kind == 9 && roll(seed, 4) == 0)
                end->call = session_abort(end->call, &(Error) { ERROR_TUNNEL_CLOSED });
        else
                session_end_resume(end);
}

/* Whatever happens, a reader has the start of what was written, and sees an end only if that is all. */
static void bytes_arrive_in_order_and_a_cut_is_never_clean(void **state) {
        enum {
                N = 4
        };
        unsigned n_clean = 0, n_cut = 0;

        for (uint64_t first = 1; first <= 40; first++) {
                LinkRig *rig = link_rig_new((LinkSettings) {});
                SessionEnd *ends[2] = { rig->opened, rig->taken };
                size_t n_sent[2][N] = {};
                bool has_ended[2][N] = {};
                uint64_t seed = first;

                for (unsigned i = 0; i < N; i++)
                        link_rig_open(rig, i);
                for (unsigned n_steps = roll(&seed, 120); n_steps > 0; n_steps--) {
                        unsigned side = roll(&seed, 2), i = roll(&seed, N);

                        take_step(&ends[side][i], i, &n_sent[side][i], &has_ended[side][i], &seed);
                        if (roll(&seed, 3) == 0)
                                link_rig_settle(rig);
                }
                (void) shutdown(rig->opener.fd, SHUT_RDWR);
                link_rig_settle(rig);

                for (unsigned side = 0; side < 2; side++)
                        for (unsigned i = 0; i < N; i++) {
                                SessionEnd *end = &ends[side][i];
                                Bytes got = buffer_bytes(&end->received);
                                bool is_clean = end->is_closed && end->error.code == ERROR_NONE;
                                size_t n_right = 0;

                                while (n_right < got.size && got.data[n_right] == byte_at(i, n_right))
                                        n_right++;
                                assert_int_equal(n_right, got.size);
                                assert_null(end->call);
                                if (is_clean || end->has_seen_end)
                                        assert_true(has_ended[!side][i] && got.size == n_sent[!side][i]);
                                n_clean += is_clean;
                                n_cut += !is_clean;
                        }
                link_rig_free(rig);
        }
        assert_true(n_clean > 20 && n_cut > 20);
}

/* Returns the server's socket of a session that is spliced to it. */
static int open_to_server(LinkRig *rig, unsigned number) {
        _cleanup_close_ int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };

        assert_int_equal(bind(listener, (struct sockaddr *) &address, sizeof(address)), 0);
        assert_int_equal(listen(listener, 1), 0);
        (void) getsockname(listener, (struct sockaddr *) &address, &(socklen_t) { sizeof(address) });
        rig->target = (Target) { "localhost", ntohs(address.sin_port) };
        link_rig_open(rig, number);
        link_rig_settle(rig);
        return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static void a_splice_passes_on_ends_and_resets(void **state) {
        LinkRig *rig = *state;
        int fd = open_to_server(rig, 0);
        char byte;

        call_end_output(rig->opened[0].call);
        link_rig_settle(rig);
        assert_int_equal(read(fd, &byte, 1), 0);
        assert_int_equal(write(fd, "late", 4), 4);
        safe_close(fd);
        run_until(rig, &rig->opened[0].is_closed);
        assert_heard(&rig->opened[0], "late");
        assert_closed(&rig->opened[0], ERROR_NONE);
        assert_closed(&rig->taken[0], ERROR_NONE);

        /* Closing with unread input resets. */
        fd = open_to_server(rig, 1);
        say(&rig->opened[1], "unread");
        link_rig_settle(rig);
        assert_int_equal(write(fd, "why", 3), 3);
        safe_close(fd);
        run_until(rig, &rig->opened[1].is_closed);
        assert_heard(&rig->opened[1], "why");
        assert_closed(&rig->opened[1], ERROR_CONNECTION_RESET);
        assert_false(rig->opened[1].has_seen_end);

        fd = open_to_server(rig, 2);
        link_rig_open(rig, 3);
        run_until(rig, &rig->opened[3].is_closed);
        assert_closed(&rig->opened[3], ERROR_TARGET_UNREACHABLE);

        (void) shutdown(rig->taker.fd, SHUT_RDWR);
        link_rig_settle(rig);
        assert_true(read(fd, &byte, 1) < 0 && errno == ECONNRESET);
        safe_close(fd);
}

/* Compares what @from has to send with the recording, and gives the recording to @to. */
static void replay(Link *from, Link *to, size_t turn) {
        _cleanup_buffer_ Buffer recorded = {};
        Connection *c = from->connection;
        const uint8_t *frame;
        char sent[1024];

        for (ssize_t n; (n = nghttp2_session_mem_send(c->session, &frame)) > 0;)
                buffer_append(&c->unsent, BYTES(frame, (size_t) n));
        assert_true(c->unsent.size < sizeof(sent) / 2);
        hex_encode(buffer_bytes(&c->unsent), sent);
        buffer_done(&c->unsent);
        assert_string_equal(sent, link_recording[turn]);

        recording_decode(link_recording[turn], &recorded);
        connection_deliver(to->connection, buffer_bytes(&recorded));
        while (!TAILQ_EMPTY(&to->connection->ready))
                call_dispatch(TAILQ_FIRST(&to->connection->ready));
}

static void the_wire_is_as_recorded(void **state) {
        LinkRig *rig = *state;
        Link *opener = rig->opener.link, *taker = rig->taker.link;

        /* Pings depend on the clock. */
        opener->last_ping = taker->last_ping = steady_now() + USEC_PER_DAY;
        say(link_rig_open(rig, 0), "ping");
        call_end_output(rig->opened[0].call);
        link_rig_open(rig, 1);
        link_rig_open(rig, RIG_SESSIONS_MAX + 2);
        replay(opener, taker, 0);
        assert_heard(&rig->taken[0], "ping");

        say(&rig->taken[0], "pong");
        call_end_output(rig->taken[0].call);
        link_go_away(taker, USEC_INFINITY);
        replay(taker, opener, 1);
        assert_heard(&rig->opened[0], "pong");
        assert_closed(&rig->opened[0], ERROR_NONE);

        session_abort(rig->opened[1].call, &(Error) { ERROR_CONNECTION_RESET });
        replay(opener, taker, 2);
        assert_closed(&rig->taken[0], ERROR_NONE);
        assert_closed(&rig->taken[1], ERROR_CONNECTION_RESET);
        link_rig_settle(rig);
        assert_closed(&rig->opened[2], ERROR_NOT_FOUND);
}

static void targets_are_parsed_and_printed(void **state) {
        static const char *const good[][2] = {
                { "3000", "localhost:3000" },
                { "db:5432", "db:5432" },
                { "[::1]:22", "[::1]:22" },
                { "unix:/run/a b", "unix:/run/a b" },
        };
        Target target;
        Error error;

        for (size_t i = 0; i < ELEMENTSOF(good); i++) {
                assert_int_equal(target_parse(good[i][0], &target, &error), 0);
                _cleanup_free_ char *text = target_format(&target);
                assert_string_equal(text, good[i][1]);
        }
        STRV_FOREACH(bad, ((char *[]) { "", "0", "65536", "db", "db:", "unix:", "unix:a", "a b:1", NULL }))
                assert_true(target_parse(*bad, &target, &error) < 0);
}

#define with_rig(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                with_rig(either_end_half_closes_first),
                with_rig(a_stuck_reader_holds_one_window_and_stalls_only_itself),
                cmocka_unit_test(full_buffers_cut_the_longest_stalled_sessions),
                cmocka_unit_test(windows_stop_growing_before_they_fill_the_buffers),
                with_rig(a_refusal_has_its_message_and_an_abort_its_code),
                cmocka_unit_test(a_refused_peer_learns_nothing_and_opens_nothing),
                cmocka_unit_test(open_sessions_outlast_going_away),
                with_rig(the_end_of_the_grace_is_no_clean_end),
                cmocka_unit_test(the_taker_limits_the_sessions),
                cmocka_unit_test(an_idle_link_lives_and_a_silent_one_dies_at_both_ends),
                cmocka_unit_test(neither_a_slow_start_nor_a_stalled_loop_is_the_peers_silence),
                cmocka_unit_test(bytes_arrive_in_order_and_a_cut_is_never_clean),
                with_rig(a_splice_passes_on_ends_and_resets),
                with_rig(the_wire_is_as_recorded),
                cmocka_unit_test(targets_are_parsed_and_printed),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
