/* One turn, from its spawn to its outcome, between a hub and two nodes.
 *
 * It follows daemons/hub/{engine,placement,reconcile,doubt}.c and daemons/node/ledger.c. A daemon changes
 * its memory in one step, then commits or crashes in another, and what it says waits in a gate between
 * the two. Nobody can see that memory, so nothing is missed by making the pair atomic. A crash is
 * followed by a restart at once, since a daemon that is down is one that takes no step.
 *
 * FAULTS bounds the crashes, cuts, silences and wipes of a run, and REFUSALS how often a node is full.
 * The hub's store is copied at any moment, and put back at as many later ones as RESTORES says. Each
 * NO_... leaves one safeguard out. */

#define NOBODY 2
#define READER 2

mtype = { QUEUED, PLACED, RUNNING, ENDED,
          REFUSED, PREPARING, LAUNCHING, DONE, TOMBSTONE,
          Dispatch, Watch, Stop, Acknowledge,
          Refusal, Started, Outcome, Forgotten, Launch,
          Spawned, First, Superseded };

typedef Store {
        mtype state;
        byte node = NOBODY;
        byte attempt, ledger;
        bool is_owed, is_stopping;
        bool is_suspect; /* It may have run, so it is never placed again. */
        /* The node has joined, fits the turn, and is not lost. At first only one has. */
        bool counts[2] = { true, false };
        byte ledgers[2];
        byte stamp, pending_stamp;
}

typedef Entry {
        mtype state;
        byte attempt;
}

Store hub, hub_disk, backup;
hidden Store blank;
bool is_doubtful, is_connected[2], has_reported[2];
bool is_newcomer[2]; /* It came to count after the turn was made, and no stamp says so yet. */
bool is_stamping[2];
byte claimant = NOBODY; /* It says that it has the turn, which the other node has yet to refuse. */
byte relay_stamp, n_stamps;

Entry entry[2], entry_disk[2];
bool is_watched[2], is_gone[2];
byte ledger[2];

chan hub_gate = [4] of { byte, mtype, byte };
chan node_gate[2] = [2] of { mtype, byte };
chan to_node[2] = [4] of { mtype, byte };
chan to_hub[2] = [4] of { mtype, byte };

/* What an observer knows. */
byte launches, first_outcomes, late_outcomes, faults, refusals, restores;
bool was_stopped, was_spawned, was_buried[2], has_backup;

hidden byte to, kind, value, i;

#define is_open(n) (entry[n].state == PREPARING || entry[n].state == LAUNCHING)
#define is_blank(n) (entry[n].state == 0 || entry[n].state == REFUSED)

inline flush(channel) {
        do
        :: channel ? _, _
        :: empty(channel) -> break
        od;
        skip
}

/* The hub */

inline copy(a, b) {
        a.state = b.state; a.node = b.node; a.attempt = b.attempt; a.ledger = b.ledger;
        a.is_owed = b.is_owed; a.is_stopping = b.is_stopping; a.is_suspect = b.is_suspect;
        a.counts[0] = b.counts[0]; a.counts[1] = b.counts[1];
        a.ledgers[0] = b.ledgers[0]; a.ledgers[1] = b.ledgers[1];
        a.stamp = b.stamp; a.pending_stamp = b.pending_stamp
}

inline hub_release() {
        do
        :: hub_gate ? to, kind, value ->
                if
                :: to != READER -> to_node[to] ! kind, value
                :: kind == Spawned -> was_spawned = true
                :: kind == First -> first_outcomes++; assert(first_outcomes == 1)
                :: kind == Superseded -> late_outcomes++; assert(late_outcomes == 1)
                fi
        :: empty(hub_gate) -> break
        od;
        skip
}

/* Clears what nothing will read again, so that states that differ only there count as one. */
inline forget() {
        if
        :: hub.state == ENDED ->
                hub.attempt = 0; hub.is_stopping = false; hub.is_suspect = false; was_stopped = true
        :: else
        fi;
        hub.ledger = (hub.is_owed -> hub.ledger : 0);
        hub.attempt = (hub.state == RUNNING -> 0 : hub.attempt);
        for (i : 0 .. 1) {
                has_reported[i] = has_reported[i] && is_doubtful;
                is_newcomer[i] = is_newcomer[i] && RESTORES > 0 && hub.state != ENDED && hub.state != RUNNING
        }
        skip
}

inline conclude() {
        hub_gate ! READER, (hub.state == ENDED -> Superseded : First), 0;
#ifndef NO_DISMISSAL
        if
        :: claimant != NOBODY && claimant != hub.node && is_connected[claimant] ->
                hub_gate ! claimant, Acknowledge, 0
        :: else
        fi;
        claimant = NOBODY;
#endif
        hub.state = ENDED
}

inline drive() {
        if
        :: hub.is_owed && is_connected[hub.node] ->
                hub_gate ! hub.node,
                        (hub.is_stopping || hub.state == ENDED -> Stop :
                                (hub.state == PLACED -> Dispatch : Watch)),
                        (hub.state == PLACED && !hub.is_stopping -> hub.attempt : 0)
        :: else
        fi
}

inline place(n) {
        hub.state = PLACED; hub.node = n; hub.is_owed = true;
        hub.ledger = hub.ledgers[n];
        hub.attempt++;
        drive()
}

inline suspect() {
#ifdef NO_SUSPICION_WHILE_PLACED
        hub.is_suspect = hub.is_suspect || (is_doubtful && hub.state == QUEUED)
#else
        hub.is_suspect = hub.is_suspect || is_doubtful
#endif
}

inline hang_up(n) {
        is_connected[n] = false;
        is_watched[n] = false;
        flush(to_hub[n])
}

inline claim(n) {
        if
        :: hub.state == RUNNING || (hub.state == ENDED && hub.node != NOBODY)
        :: hub.state == PLACED && hub.node != n -> claimant = n; hub.is_suspect = true
        :: else ->
                hub.state = (hub.state == ENDED -> ENDED : RUNNING);
                hub.node = n;
                hub.is_owed = true;
                hub.ledger = hub.ledgers[n]
        fi
}

/* Reconcile changes nothing at the node, so the hub can as well read the Report from its ledger.
 * The new channel replaces the old one, with whatever was still in it. */
inline reconcile(n) {
        flush(to_node[n]);
#ifndef NO_STORED_LEDGER_ID
        if
        :: hub.counts[n] && !has_reported[n] && hub.ledgers[n] != ledger[n] -> suspect()
        :: else
        fi;
#endif
        is_newcomer[n] = is_newcomer[n] || (!hub.counts[n] && hub.state != 0);
        is_stamping[n] = is_stamping[n] && hub.counts[n];
        hub.counts[n] = true;
        hub.ledgers[n] = ledger[n];
        is_connected[n] = true;

#ifndef NO_LEDGER_ID
        if
        :: hub.is_owed && hub.node == n && hub.ledger != ledger[n] ->
                hub.is_owed = false;
                if
                :: hub.state != ENDED -> conclude()
                :: else
                fi
        :: else
        fi;
#endif
        if
        :: !is_blank(n) && is_doubtful -> claim(n)
        :: is_open(n) && (hub.node == NOBODY || hub.node == n) -> claim(n)
        :: else
        fi;
        if
        :: hub.node == n && hub.is_owed -> drive()
        :: else ->
                if
                :: is_open(n) && !(claimant == n && hub.is_owed) -> hub_gate ! n, Acknowledge, 0
                :: else
                fi
        fi;
        has_reported[n] = true
}

inline on_refusal(n) {
        if
        :: hub.node == n && hub.state == PLACED && value >= hub.attempt ->
                hub.attempt = value;
                hub.node = NOBODY;
                hub.is_owed = false;
                if
                :: claimant != NOBODY && hub.counts[claimant] -> hub.state = QUEUED; claim(claimant); drive()
                :: else ->
                        if
                        :: hub.is_stopping -> conclude()
                        :: else -> hub.state = QUEUED
                        fi
                fi
        :: else
        fi
}

inline on_events(n) {
        if
        :: hub.node == n && hub.is_owed ->
                /* Otherwise the node has dropped an outcome that the hub does not have. */
                assert(kind != Forgotten || restores > 0);
                if
                :: kind == Started -> hub.state = (hub.state == PLACED -> RUNNING : hub.state)
                :: else -> hub.is_owed = false; conclude()
                fi
        :: else
        fi;
        if
        :: kind != Started -> hub_gate ! n, Acknowledge, 0
        :: else
        fi
}

inline lose(n) {
        hang_up(n);
        hub.counts[n] = false;
#ifndef NO_SUSPICION_ON_LOSS
        if
        :: !has_reported[n] -> suspect()
        :: else
        fi;
#endif
        if
        :: hub.node == n && hub.state != ENDED ->
#ifdef NO_STAYING_PUT
                hub.state = QUEUED; hub.node = NOBODY; hub.is_owed = false
#else
                conclude()
#endif
        :: else
        fi
}

inline discard() {
        do
        :: hub_gate ? _, _, _
        :: empty(hub_gate) -> break
        od;
        skip
}

inline restart_hub() {
        discard();
        copy(hub, hub_disk);
        claimant = NOBODY;
#ifndef NO_DOUBT
        is_doubtful = hub.state != 0 && hub.state != ENDED;
#endif
#ifdef NO_STORED_SUSPICION
        hub.is_suspect = false;
#endif
        /* The relay's welcome */
        if
        :: relay_stamp != hub.stamp && relay_stamp != hub.pending_stamp ->
                suspect();
                hub.stamp = relay_stamp; hub.pending_stamp = 0
        :: else
        fi;

        for (i : 0 .. 1) {
                hang_up(i);
                has_reported[i] = false;
                is_stamping[i] = false;
#ifdef NO_STAMP_AFTER_RESTART
                is_newcomer[i] = false
#else
                is_newcomer[i] = is_doubtful
#endif
        }
        skip
}

#define is_awaited(n) (is_doubtful && hub.counts[n] && !has_reported[n])
#if RESTORES == 0 || defined(NO_STAMP)
#define needs_stamp(n) false
#else
#define needs_stamp(n) is_newcomer[n]
#endif
#ifdef NO_WAIT_FOR_STAMP
#define is_stamped true
#else
#define is_stamped (relay_stamp == hub.pending_stamp)
#endif
#define is_placeable(n) \
        (hub.state == QUEUED && !hub.is_suspect && is_connected[n] && !is_awaited(0) && !is_awaited(1))
#define has_fault_left (faults < FAULTS)

inline hub_step(n) {
        if
        :: d_step { /* The caller repeats its request until it has an answer. */
                n == 0 && hub.state == 0 && !was_spawned -> hub.state = QUEUED; hub_gate ! READER, Spawned, 0
        }
        :: d_step {
                is_connected[n] && hub.state == 0 && !was_spawned ->
                hub_gate ! READER, Spawned, 0; place(n)
        }
        :: d_step { !is_connected[n] && !is_gone[n] -> reconcile(n) }
        :: d_step {
                to_hub[n] ? kind, value;
                if
                :: kind == Refusal -> on_refusal(n)
                :: else -> on_events(n)
                fi
        }
        :: d_step { is_placeable(n) && !needs_stamp(n) -> place(n) }
        :: d_step {
                is_placeable(n) && needs_stamp(n) && hub.pending_stamp == 0 ->
                n_stamps++;
                hub.pending_stamp = n_stamps;
                is_stamping[0] = hub.counts[0]; is_stamping[1] = hub.counts[1]
        }
        :: d_step {
                n == 0 && hub.pending_stamp != 0 && is_stamped ->
                hub.stamp = hub.pending_stamp; hub.pending_stamp = 0;
                is_newcomer[0] = is_newcomer[0] && !is_stamping[0]; is_stamping[0] = false;
                is_newcomer[1] = is_newcomer[1] && !is_stamping[1]; is_stamping[1] = false
        }
        :: d_step {
                n == 0 && !was_stopped && hub.state != 0 && hub.state != ENDED ->
                was_stopped = true; hub.is_stopping = true;
                if
                :: hub.state != QUEUED && is_connected[hub.node] -> drive()
                :: else -> conclude()
                fi
        }
        :: d_step { n == 0 && hub.state == QUEUED && hub.is_suspect -> conclude() }
        :: d_step {
                hub.counts[n] && (is_gone[n] || has_fault_left) ->
                faults = faults + !is_gone[n]; lose(n)
        }
        fi
}

/* One process for the hub's dealings with each node. The first also does what concerns neither. */
active [2] proctype Hub() {
        do
        :: atomic {
                hub_step(_pid);
                if
                :: d_step { true -> forget(); copy(hub_disk, hub); hub_release() }
                :: d_step {
                        has_fault_left -> faults++;
#ifdef NO_COMMIT_BEFORE
                        if
                        :: hub_gate ?? [_, NO_COMMIT_BEFORE, _] ->
                                hub_gate ?? to, NO_COMMIT_BEFORE, value;
                                discard();
                                hub_gate ! to, NO_COMMIT_BEFORE, value;
                                hub_release()
                        :: else
                        fi;
#endif
                        restart_hub()
                }
                fi
        }
        od
}

/* The nodes */

inline node_release(n) {
        do
        :: node_gate[n] ? kind, value ->
                if
                :: kind == Launch ->
                        launches++;
                        assert(launches == 1);
                        assert(!was_buried[n])
                :: else ->
                        was_buried[n] = was_buried[n] || (kind == Outcome && value == TOMBSTONE);
                        if
                        :: is_connected[n] -> to_hub[n] ! kind, value
                        :: else
                        fi
                fi
        :: empty(node_gate[n]) -> break
        od;
        skip
}

#ifdef NO_ATTEMPTS
#define is_new_attempt(n) true
#else
#define is_new_attempt(n) (value > entry[n].attempt)
#endif

inline watch(n) {
        is_watched[n] = is_connected[n];
        node_gate[n] ! Started, 0
}

inline on_message(n, has_room) {
        to_node[n] ? kind, value;
        if
        :: kind == Acknowledge ->
                if
                :: is_open(n) ->
#ifdef NO_MEMORY_OF_TURNS
                        entry[n].state = 0;
#else
                        entry[n].state = DONE;
#endif
                        is_watched[n] = false
                :: else
                fi
        :: else ->
                if
                :: is_open(n) -> watch(n)
                :: entry[n].state == DONE -> node_gate[n] ! Forgotten, 0
                :: is_blank(n) && kind == Dispatch ->
                        if
                        :: is_new_attempt(n) && has_room ->
                                entry[n].state = PREPARING; entry[n].attempt = 0;
                                watch(n)
                        :: else ->
                                entry[n].state = REFUSED;
                                entry[n].attempt = (value > entry[n].attempt -> value : entry[n].attempt);
                                node_gate[n] ! Refusal, entry[n].attempt
                        fi
                :: else ->
#ifndef NO_TOMBSTONE
                        entry[n].state = TOMBSTONE; entry[n].attempt = 0;
#endif
                        node_gate[n] ! Outcome, TOMBSTONE
                fi
        fi
}

inline restart_node(n) {
        faults++;
        flush(node_gate[n]); flush(to_node[n]);
        hang_up(n);
        entry[n].state = entry_disk[n].state; entry[n].attempt = entry_disk[n].attempt
}

/* A turn that is being prepared is not stored. */
#ifdef NO_STORED_REFUSAL
#define is_stored(state) (state != PREPARING && state != REFUSED)
#else
#define is_stored(state) (state != PREPARING)
#endif

inline node_step(n) {
        if
        :: d_step { len(to_node[n]) > 0 -> on_message(n, true) }
        :: d_step {
                to_node[n] ? [Dispatch, _] && is_blank(n) && refusals < REFUSALS ->
                refusals++; on_message(n, false)
        }
        :: d_step { entry[n].state == PREPARING -> entry[n].state = LAUNCHING; node_gate[n] ! Launch, 0 }
        :: d_step { /* The worker has ended, was stopped, or is not there after a crash. */
                entry[n].state == LAUNCHING && is_watched[n] ->
                is_watched[n] = false; node_gate[n] ! Outcome, 0
        }
        fi
}

active [2] proctype Node() {
        byte n = _pid - 2;

        do
        :: atomic {
                node_step(n);
                if
                :: d_step {
                        if
                        :: is_stored(entry[n].state) ->
                                entry_disk[n].state = entry[n].state;
                                entry_disk[n].attempt = entry[n].attempt
                        :: else
                        fi;
                        node_release(n)
                }
                :: d_step {
                        has_fault_left ->
#ifdef NO_COMMIT_BEFORE_LAUNCH
                        node_release(n);
#endif
                        restart_node(n)
                }
                fi
        }
        :: d_step { has_fault_left && is_connected[n] -> faults++; hang_up(n) }
        :: d_step { has_fault_left && !is_gone[n] -> restart_node(n) }
        :: d_step { /* Its ledger is wiped. */
                has_fault_left && !is_gone[n] ->
                entry_disk[n].state = 0; entry_disk[n].attempt = 0;
                was_buried[n] = false;
                ledger[n]++;
                restart_node(n)
        }
        :: d_step { /* It never comes back. */
                has_fault_left && !is_gone[0] && !is_gone[1] ->
                is_gone[n] = true;
                entry_disk[n].state = 0; entry_disk[n].attempt = 0;
                restart_node(n)
        }
        od
}

active proctype Surroundings() {
        do
        :: d_step {
                hub.pending_stamp != 0 && relay_stamp != hub.pending_stamp ->
                relay_stamp = hub.pending_stamp
        }
        :: d_step { has_fault_left -> faults++; restart_hub() }
        :: d_step { /* Only a copy with a turn that may yet be dispatched can start it again. */
                RESTORES > 0 && !has_backup && (hub.state == QUEUED || hub.state == PLACED) ->
                has_backup = true;
                copy(backup, hub_disk)
        }
        :: d_step { /* What readers were told since the copy, they will be told again. */
                has_backup && restores < RESTORES ->
                restores++;
                copy(hub_disk, backup);
                first_outcomes = 0; late_outcomes = 0;
                restart_hub();
                if
                :: restores == RESTORES -> copy(backup, blank)
                :: else
                fi
        }
        od
}

#define is_clear(n) (is_gone[n] || (!is_open(n) && !(hub.is_owed && hub.node == n)))

ltl the_turn_ends { <> [] (hub_disk.state == ENDED && first_outcomes == 1 && is_clear(0) && is_clear(1)) }
