/* A turn's events, from the worker's spool to the hub's store.
 *
 * It follows daemons/node/forward.c and daemons/hub/events.c. The last event is the outcome. The hub may
 * take several events before it commits. Each NO_... leaves one safeguard out. */

#define EVENTS 4

mtype = { Watch, Acknowledge };

byte spooled;
bool is_dropped, is_watched;
byte sent;

/* The hub's copy of the answer has a digit for each event that it took. */
int answer, answer_disk;
byte taken, taken_disk;
bool is_connected, holds_acknowledge;

chan to_hub = [EVENTS] of { byte };
chan to_node = [2 * EVENTS] of { mtype, byte };
byte faults;
hidden byte kind, number;

#define WHOLE_ANSWER 1234
#ifdef NO_COMMIT_BEFORE_ACKNOWLEDGE
#define is_committed true
#else
#define is_committed (taken == taken_disk)
#endif

inline cut() {
        faults++;
        is_connected = false;
        is_watched = false;
        holds_acknowledge = false;
        do
        :: to_hub ? _
        :: to_node ? _, _
        :: empty(to_hub) && empty(to_node) -> break
        od;
        skip
}

active proctype Worker() {
        do
        :: d_step { spooled < EVENTS -> spooled++ }
        od
}

active proctype Node() {
        do
        :: d_step {
                to_node ? kind, number;
                if
                :: kind == Watch ->
                        /* The hub asks for what only it should have by now. */
                        assert(!is_dropped);
                        is_watched = true;
#ifndef NO_RESUMING
                        sent = number
#endif
                :: else -> is_dropped = true; is_watched = false
                fi
        }
        :: d_step {
                is_watched && sent < spooled ->
                sent++;
                to_hub ! sent;
#ifdef NO_KEEPING
                is_dropped = sent == EVENTS
#endif
        }
        :: d_step { faults < FAULTS -> cut() }
        od
}

active proctype Hub() {
        do
        :: d_step { /* Reconciliation */
                !is_connected && taken == taken_disk ->
                is_connected = true;
                if
                :: taken < EVENTS -> to_node ! Watch, taken
#ifndef NO_SECOND_ACKNOWLEDGE
                :: taken == EVENTS -> to_node ! Acknowledge, 0
#endif
                :: else
                fi
        }
        :: d_step {
                to_hub ? number;
                if
                :: number == taken + 1 -> taken = number; answer = 10 * answer + number
                :: else
                fi;
                holds_acknowledge = taken == EVENTS
        }
        :: d_step {
                taken != taken_disk ->
                taken_disk = taken;
                answer_disk = answer;
                assert(taken < EVENTS || answer == WHOLE_ANSWER)
        }
        :: d_step {
                holds_acknowledge && is_committed ->
                holds_acknowledge = false; to_node ! Acknowledge, 0
        }
#ifdef NO_SINGLE_COMMIT
        :: d_step { answer_disk != answer -> answer_disk = answer }
#endif
        :: d_step { faults < FAULTS -> cut(); taken = taken_disk; answer = answer_disk }
        od
}

ltl the_answer_arrives_and_the_spool_goes { <> [] (answer_disk == WHOLE_ANSWER && is_dropped) }
