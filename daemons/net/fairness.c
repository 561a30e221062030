/* Keeps one account from taking a relay's memory or its loop. */

#include "net/grpc-private.h"

/* An account that takes more than this part of the loop's time, for longer than a burst, has to queue. */
#define SHARE_DIVISOR 4
#define BURST (40 * USEC_PER_MSEC)
#define DEBT_MAX USEC_PER_SEC
#define TURN_LENGTH (5 * USEC_PER_MSEC)
/* About what nghttp2 takes for a frame that it has queued. */
#define QUEUED_FRAME_SIZE 256

static void set_held(Call *call, size_t size, bool has_moved) {
        Tally *account = call->tally->account;
        size_t before = EXCHANGE(call->n_held, size);

        account->n_bytes += size - before;
        if (before > 0 && (size == 0 || has_moved))
                TAILQ_REMOVE(&account->holders, call, holder_link);
        if (size > 0 && (before == 0 || has_moved))
                TAILQ_INSERT_TAIL(&account->holders, call, holder_link);
}

void call_charge(Call *call, Tally *machine) {
        call->tally = tally_ref(machine);
        machine->n_calls++;
        machine->account->n_calls++;
}

void call_recount(Call *call, bool has_moved) {
        Call *stalled;

        if (!call->tally)
                return;

        Tally *account = call->tally->account;

        set_held(call, call->input.capacity + call->output.capacity, has_moved);
        while (account->n_bytes > ACCOUNT_BYTES_MAX && (stalled = TAILQ_FIRST(&account->holders))) {
                set_held(stalled, 0, false);
                call_cut(stalled);
        }
}

void call_discharge(Call *call) {
        if (!call->tally)
                return;

        set_held(call, 0, false);
        call->tally->n_calls--;
        call->tally->account->n_calls--;
        call->tally = tally_unref(call->tally);
}

void connection_charge(Connection *c, Tally *machine) {
        c->tally = tally_ref(machine);
        machine->n_connections++;
        machine->account->n_connections++;
}

bool connection_recount(Connection *c, usec_t started) {
        Tally *account = c->tally->account;
        usec_t now = clock_now(CLOCK_MONOTONIC);
        size_t size =
                c->unsent.capacity + QUEUED_FRAME_SIZE * nghttp2_session_get_outbound_queue_size(c->session);

        account->busy_until =
                MIN(MAX(account->busy_until, started) + SHARE_DIVISOR * (now - started), now + DEBT_MAX);
        account->n_bytes += size - c->n_held;
        return EXCHANGE(c->n_held, size) >= size || account->n_bytes <= ACCOUNT_BYTES_MAX ||
               !TAILQ_EMPTY(&account->holders);
}

void connection_discharge(Connection *c) {
        if (!c->tally)
                return;

        Tally *account = c->tally->account;

        if (c->is_waiting)
                TAILQ_REMOVE(&account->waiting, c, waiting_link);
        account->n_bytes -= c->n_held;
        account->n_connections--;
        c->tally->n_connections--;
        c->tally = tally_unref(c->tally);
}

bool connection_must_wait(const Connection *c) {
        return c->tally && c->tally->account->busy_until > clock_now(CLOCK_MONOTONIC) + BURST;
}

/* However many connections wait, their account is one source to the loop. */
static int on_turn(sd_event_source *source, usec_t now, void *userdata) {
        usec_t end = clock_now(CLOCK_MONOTONIC) + TURN_LENGTH;
        Tally *account = tally_ref(userdata);
        Connection *c;

        /* One that queues again waits for the next turn, so that the loop sees who else is ready. */
        account->n_turns++;
        while ((c = TAILQ_FIRST(&account->waiting)) && c->queued_in_turn != account->n_turns &&
               clock_now(CLOCK_MONOTONIC) < end) {
                TAILQ_REMOVE(&account->waiting, c, waiting_link);
                c->is_waiting = false;
                connection_process(c, true);
        }

        if (c)
                timer_arm(c->event, &account->turn, 0, on_turn, account);
        tally_unref(account);
        return 0;
}

void connection_wait(Connection *c) {
        Tally *account = c->tally->account;

        if (TAILQ_EMPTY(&account->waiting))
                timer_arm(c->event, &account->turn, 0, on_turn, account);

        (void) sd_event_source_set_enabled(c->io, SD_EVENT_OFF);
        c->is_waiting = true;
        c->queued_in_turn = account->n_turns;
        TAILQ_INSERT_TAIL(&account->waiting, c, waiting_link);
}
