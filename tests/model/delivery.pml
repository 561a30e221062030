/* Two completions, from the hub's inbox to two competing readers.
 *
 * It follows daemons/hub/delivery.c. With SESSIONS the readers are two processes of one MCP session, of
 * which the later takes over by epoch; without, they are two commands. Each NO_... leaves one safeguard
 * out. */

#define SEQS 2
#define NOBODY 2

mtype = { Attached, Batch, Confirmed };

typedef Store {
        byte last_seq, epoch;
        bool was_leased[SEQS], is_consumed[SEQS];
}

Store hub, hub_disk;
bool is_dirty;
byte lessee[SEQS] = NOBODY;
byte holder = NOBODY;

/* The one reply that waits for the commit: to whom, what, and its seq or epoch. */
chan gate = [1] of { byte, mtype, byte, bool };

bool is_connected[2], is_fenced[2];
byte epoch[2];
byte in_hand[2] = SEQS;

/* What an observer knows. */
bool was_seen[SEQS], was_confirmed[SEQS];
byte newest_epoch, faults;

hidden byte to, kind, value, is_redelivered, i;

inline copy(a, b) {
        a.last_seq = b.last_seq; a.epoch = b.epoch;
        for (i : 0 .. SEQS - 1) {
                a.was_leased[i] = b.was_leased[i]; a.is_consumed[i] = b.is_consumed[i]
        }
        skip
}

inline release() {
        gate ? to, kind, value, is_redelivered;
        if
        :: kind == Attached ->
                epoch[to] = value;
                newest_epoch = (value > newest_epoch -> value : newest_epoch)
        :: kind == Batch ->
                assert(!was_confirmed[value]);
                assert(in_hand[1 - to] != value);
                assert(is_redelivered || !was_seen[value]);
                assert(epoch[to] == newest_epoch && (!SESSIONS || epoch[to] != epoch[1 - to]));
                was_seen[value] = true;
                in_hand[to] = value
        :: kind == Confirmed -> was_confirmed[value] = true
        fi
}

inline disconnect(reader) {
        is_connected[reader] = false;
        in_hand[reader] = SEQS;
        holder = (holder == reader -> NOBODY : holder);
#ifndef NO_RELEASE
        for (i : 0 .. SEQS - 1) {
                lessee[i] = (lessee[i] == reader -> NOBODY : lessee[i])
        }
        skip
#endif
}

#ifdef NO_LEASE
#define is_free(s) (s < hub.last_seq && !hub.is_consumed[s])
#else
#define is_free(s) (s < hub.last_seq && !hub.is_consumed[s] && lessee[s] == NOBODY)
#endif

active [2] proctype Reader() {
        byte r = _pid;

        do
        :: d_step { !SESSIONS && !is_connected[r] -> is_connected[r] = true }
        :: d_step { /* A process that reconnects shows the epoch that it had. */
                SESSIONS && !is_dirty && !is_connected[r] && !is_fenced[r] ->
                if
#ifndef NO_EPOCH
                :: epoch[r] != 0 && epoch[r] < hub.epoch -> is_fenced[r] = true
#endif
                :: else ->
#ifndef NO_FENCING
                        if
                        :: holder != NOBODY -> is_fenced[1 - r] = true; disconnect(1 - r)
                        :: else
                        fi;
#endif
                        is_connected[r] = true;
                        holder = r;
                        hub.epoch = (epoch[r] != 0 -> epoch[r] : hub.epoch + 1);
                        gate ! r, Attached, hub.epoch, false;
                        is_dirty = true
                fi
        }
        :: d_step {
                !is_dirty && is_connected[r] && in_hand[r] == SEQS && (is_free(0) || is_free(1)) ->
                value = (is_free(0) -> 0 : 1);
                lessee[value] = r;
                gate ! r, Batch, value, hub.was_leased[value];
                hub.was_leased[value] = true;
#ifdef NO_ACKNOWLEDGEMENT
                hub.is_consumed[value] = true;
#endif
                is_dirty = true
        }
        :: d_step {
                !is_dirty && in_hand[r] != SEQS ->
                value = in_hand[r];
                in_hand[r] = SEQS;
                lessee[value] = NOBODY;
                hub.is_consumed[value] = true;
                gate ! r, Confirmed, value, false;
                is_dirty = true
        }
        :: d_step { /* Its connection breaks, and a reply that was on its way is lost. */
                faults < FAULTS && is_connected[r] ->
                faults++;
                if
                :: gate ? [eval(r), _, _, _] -> gate ? _, _, _, _
                :: else
                fi;
                disconnect(r)
        }
        od
}

active proctype Hub() {
        do
        :: d_step { !is_dirty && hub.last_seq < SEQS -> hub.last_seq++; is_dirty = true }
        :: d_step {
                is_dirty ->
                copy(hub_disk, hub);
                is_dirty = false;
                if
                :: nempty(gate) -> release()
                :: empty(gate)
                fi
        }
#ifdef NO_COMMIT_BEFORE_BATCH
        :: d_step { gate ? [_, Batch, _, _] -> release() }
#endif
#ifdef NO_COMMIT_BEFORE_CONFIRMATION
        :: d_step { gate ? [_, Confirmed, _, _] -> release() }
#endif
#ifdef NO_COMMIT_BEFORE_ATTACHMENT
        :: d_step { gate ? [_, Attached, _, _] -> release() }
#endif
        :: d_step {
                faults < FAULTS ->
                faults++;
                copy(hub, hub_disk);
                is_dirty = false;
                if
                :: gate ? _, _, _, _
                :: empty(gate)
                fi;
                disconnect(0); disconnect(1);
                lessee[0] = NOBODY; lessee[1] = NOBODY
        }
        od
}

#define is_delivered(s) (was_seen[s] && hub_disk.is_consumed[s])

ltl each_is_delivered { <> [] (is_delivered(0) && is_delivered(1)) }
