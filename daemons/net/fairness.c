/* Keeps one account from taking a relay's memory or its loop. */

#include "net/grpc-private.h"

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
        bool is_cut = call->is_closed && !call->input_ended;

        set_held(call, call->input.capacity + call->output.capacity + (is_cut ? 0 : call->n_kept),
                 has_moved);
        while (account->n_bytes > account->n_bytes_max && (stalled = TAILQ_FIRST(&account->holders))) {
                set_held(stalled, 0, false);
                call_cut(stalled);
        }
}

Tally *call_tally(const Call *call) {
        return call->tally;
}

void call_keep(Call *call, size_t size, bool has_moved) {
        call->n_kept = size;
        call_recount(call, has_moved);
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
        c->wire.reads_far_ahead = true;
        watch_set_group(&c->wire.watch, &machine->account->watches);
        tally_count_connections(machine, 1);
}

void call_make_urgent(Call *call) {
        watch_set_urgent(&call->connection->wire.watch, true);
}

bool connection_recount(Connection *c) {
        Tally *account = c->tally->account;
        size_t size = c->unsent.capacity + c->wire.ciphertext.capacity +
                      QUEUED_FRAME_SIZE * nghttp2_session_get_outbound_queue_size(c->session);

        account->n_bytes += size - c->n_held;
        return EXCHANGE(c->n_held, size) >= size || account->n_bytes <= account->n_bytes_max ||
               !TAILQ_EMPTY(&account->holders);
}

void connection_discharge(Connection *c) {
        if (!c->tally)
                return;

        c->tally->account->n_bytes -= c->n_held;
        tally_count_connections(c->tally, -1);
        c->tally = tally_unref(c->tally);
}
