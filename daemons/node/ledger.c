#include "node/ledger.h"
#include "base/text.h"

/* Unacknowledged turns keep their spools on the disk. */
#define OPEN_TURNS_MAX (4 * AGENTS_PER_NODE_MAX)

void ledger_init(Ledger *l) {
        l->next_tick = USEC_INFINITY;
        TAILQ_INIT(&l->patrons);
        TAILQ_INIT(&l->turns);
}

Patron *ledger_patron(Ledger *l, const char *key) {
        Patron *patron = INDEX_FIND(&l->patrons_by_key, key, Patron, key);

        if (!patron) {
                patron = new0(Patron, 1);
                STRING_COPY(patron->key, key);
                TAILQ_INSERT_TAIL(&l->patrons, patron, link);
                index_add(&l->patrons_by_key, patron->key);
        }
        return patron;
}

Turn *ledger_turn(const Ledger *l, const char *id) {
        return INDEX_FIND(&l->turns_by_id, id, Turn, entry.turn_id);
}

static void kill_by(Ledger *l, Turn *turn, usec_t when) {
        turn->kill_at = MIN(turn->kill_at, when);
        l->next_tick = MIN(l->next_tick, when);
}

static usec_t kill_grace(const Turn *turn) {
        if (turn->entry.state == ENTRY_PREPARING)
                return 0;
        return turn->entry.has_workspace ? KILL_GRACE_WITH_WORKSPACE : KILL_GRACE;
}

static void arm_deadline(Ledger *l, Turn *turn) {
        turn->kill_at = USEC_INFINITY;
        if (turn->entry.deadline > 0)
                kill_by(l, turn, turn->entry.deadline + kill_grace(turn));
}

void ledger_launch(Ledger *l, Turn *turn) {
        assert(turn->entry.state == ENTRY_PREPARING);

        turn->entry.state = ENTRY_LAUNCHING;
        arm_deadline(l, turn);
        l->writes->save(l->store, &turn->entry);
        l->actions->launch(l->userdata, turn);
}

static bool takes_slot(const Turn *turn) {
        return turn->is_running && !turn->entry.is_monitor;
}

Turn *ledger_adopt(Ledger *l, const Entry *entry) {
        Turn *turn = new0(Turn, 1);

        *turn = (Turn) { *entry, ledger_patron(l, entry->hub_key), .is_running = true };
        TAILQ_INSERT_TAIL(&l->turns, turn, link);
        index_add(&l->turns_by_id, turn->entry.turn_id);
        turn->patron->n_running += takes_slot(turn);
        l->n_running += takes_slot(turn);
        l->n_monitors += entry->is_monitor;
        l->n_turns++;

        arm_deadline(l, turn);
        return turn;
}

static void turn_free(Ledger *l, Turn *turn) {
        turn->patron->n_running -= takes_slot(turn);
        l->n_running -= takes_slot(turn);
        l->n_monitors -= turn->entry.is_monitor;
        l->n_turns--;
        TAILQ_REMOVE(&l->turns, turn, link);
        index_remove(&l->turns_by_id, turn->entry.turn_id);
        free(turn->stop_message);
        free(turn);
}

void ledger_unload(Ledger *l) {
        TAILQ_FOREACH_SAFE(turn, &l->turns, link)
                turn_free(l, turn);
}

void ledger_done(Ledger *l) {
        ledger_unload(l);
        TAILQ_FOREACH_SAFE(patron, &l->patrons, link) {
                index_remove(&l->patrons_by_key, patron->key);
                free(patron);
        }
}

static Channel__Offer offer_for(const Ledger *l, const Patron *patron) {
        Channel__Offer offer = *l->offer;

        offer.foreign_agents = MIN(l->n_running - patron->n_running, (unsigned) AGENTS_PER_NODE_MAX);
        offer.refuses_hub = patron->is_refused;
        offer.is_draining = l->is_draining;
        /* It looks busy, so that turns wait for its return. */
        if (l->is_shutting_down)
                offer.foreign_agents = offer.max_agents;
        return offer;
}

/* A hub counts its own turns, so it needs to hear of those only after a refusal. */
static void send_offers(Ledger *l, const Patron *cause) {
        Patron *patron;

        TAILQ_FOREACH(patron, &l->patrons, link)
                if (patron->is_reconciled && (patron != cause || patron->awaits_slot)) {
                        Channel__Offer offer = offer_for(l, patron);

                        patron->awaits_slot = false;
                        l->actions->send(l->userdata, patron, MESSAGE(OFFER, offer, &offer));
                }
}

static void free_slot(Ledger *l, Turn *turn) {
        if (!EXCHANGE(turn->is_running, false) || turn->entry.is_monitor)
                return;

        turn->patron->n_running--;
        l->n_running--;
        send_offers(l, turn->patron);
}

static void close_turn(Ledger *l, Turn *turn) {
        if (turn->is_running)
                l->actions->kill(l->userdata, turn);
        free_slot(l, turn);

        turn->entry.state = ENTRY_DONE;
        l->writes->save(l->store, &turn->entry);
        l->actions->forget(l->userdata, turn);
        turn_free(l, turn);
        if (l->n_turns == OPEN_TURNS_MAX - 1)
                ledger_offer_changed(l);
}

void ledger_turn_ended(Ledger *l, Turn *turn) {
        free_slot(l, turn);

        /* Nobody will come for its outcome. */
        if (turn->patron->is_revoked)
                l->next_tick = l->now;
}

static void stop_turn(Ledger *l, Turn *turn, ErrorCode reason, const char *message) {
        if (!turn->is_running || turn->stop_reason != ERROR_NONE)
                return;

        if (turn->entry.state == ENTRY_PREPARING) {
                Entry tombstone = turn->entry;

                tombstone.state = ENTRY_TOMBSTONE;
                l->writes->save(l->store, &tombstone);
        }

        turn->stop_reason = reason;
        turn->stop_message = text_line(bytes_from_string(message), ERROR_SIZE_MAX);
        kill_by(l, turn, l->now + kill_grace(turn));
        l->actions->stop(l->userdata, turn);
}

static int check_monitor_allowed(const Ledger *l, const Patron *patron, Error *error) {
        if (patron->is_refused)
                return error_set(error, ERROR_SENDER_REFUSED, "The node does not serve this hub.");
        if (!l->offer->allows_monitors)
                return error_set(error, ERROR_MONITORS_NOT_ALLOWED,
                                 "The node does not allow monitors. That takes --allow-monitors.");
        return 0;
}

/* A turn that the operator would no longer admit soon ends by itself. A monitor does not. */
static void review_monitors(Ledger *l) {
        Turn *turn;
        Error why;

        TAILQ_FOREACH(turn, &l->turns, link)
                if (turn->entry.is_monitor && check_monitor_allowed(l, turn->patron, &why) < 0)
                        stop_turn(l, turn, ERROR_STOPPED, why.message);
}

void ledger_offer_changed(Ledger *l) {
        review_monitors(l);
        send_offers(l, NULL);
}

void ledger_patron_revoked(Ledger *l, Patron *patron) {
        Turn *turn;

        patron->is_revoked = true;
        l->next_tick = l->now;
        TAILQ_FOREACH(turn, &l->turns, link)
                if (turn->patron == patron)
                        stop_turn(l, turn, ERROR_STOPPED, "The agent's hub was revoked.");
}

void ledger_set_draining(Ledger *l, bool is_draining) {
        if (EXCHANGE(l->is_draining, is_draining) == is_draining)
                return;

        l->writes->save_draining(l->store, is_draining);
        ledger_offer_changed(l);
}

void ledger_abort(Ledger *l) {
        Turn *turn;

        ledger_set_draining(l, true);
        TAILQ_FOREACH(turn, &l->turns, link)
                stop_turn(l, turn, ERROR_NODE_LOST,
                          turn->entry.is_monitor ? "The node's operator aborted the monitor." :
                                                   "The node's operator aborted the turn, which may have "
                                                   "done some of its work.");
}

void ledger_tick(Ledger *l) {
        l->next_tick = USEC_INFINITY;

        TAILQ_FOREACH_SAFE(turn, &l->turns, link)
                if (!turn->is_running) {
                        if (turn->patron->is_revoked)
                                close_turn(l, turn);
                } else if (turn->kill_at > l->now)
                        l->next_tick = MIN(l->next_tick, turn->kill_at);
                else {
                        stop_turn(l, turn, ERROR_MAX_RUNTIME_EXCEEDED, "The turn reached its timeout.");
                        turn->kill_at = USEC_INFINITY;
                        kill_by(l, turn, l->now + KILL_GRACE);
                        l->actions->kill(l->userdata, turn);
                }
}

void ledger_explain_loss(const Ledger *l, const Turn *turn, Error *ret) {
        if (turn->stop_reason != ERROR_NONE)
                (void) error_set(ret, turn->stop_reason, "%s", turn->stop_message);
        else
                (void) error_set(ret, ERROR_NODE_LOST, "%s%s",
                                 streq(turn->entry.boot_id, l->boot_id) ? "The worker died" :
                                                                          "The node's machine went down",
                                 turn->entry.is_monitor ?
                                         ". The monitor's last lines may be missing." :
                                         " during the turn, which may have done some of its work.");
}

const Message *verdict_init(Verdict *v, const char *turn_id, uint64_t number, const Error *why) {
        bool is_cancelled = why->code == ERROR_STOPPED || why->code == ERROR_MAX_RUNTIME_EXCEEDED;

        *v = (Verdict) { WORKER__USAGE__INIT, WORKER__OUTCOME__INIT, WORKER__EVENT__INIT,
                         &v->event,           CHANNEL__EVENTS__INIT, *MESSAGE(EVENTS, events, &v->events) };

        /* It has run or may have, and what that cost is not known. */
        v->usage.cost_unreported =
                number > 1 || why->code == ERROR_RESULT_FORGOTTEN || why->code == ERROR_NODE_LOST;
        v->outcome.state = is_cancelled ? WORKER__STATE__STATE_CANCELLED : WORKER__STATE__STATE_FAILED;
        v->outcome.reason = (char *) error_name(why->code);
        v->outcome.error = (char *) why->message;
        v->outcome.usage = &v->usage;
        v->event.number = number;
        v->event.kind_case = WORKER__EVENT__KIND_OUTCOME;
        v->event.outcome = &v->outcome;
        v->events.turn_id = (char *) turn_id;
        v->events.events = &v->pointer;
        v->events.n_events = 1;
        return &v->message;
}

static void send_verdict(Ledger *l, Patron *patron, const char *turn_id, uint64_t after_event,
                         const Error *why) {
        Verdict verdict;

        l->actions->send(l->userdata, patron, verdict_init(&verdict, turn_id, after_event + 1, why));
}

static bool has_room(const Ledger *l) {
        return !l->is_shutting_down && l->n_running < l->offer->max_agents && l->n_turns < OPEN_TURNS_MAX;
}

static void send_refusal(Ledger *l, Patron *patron, const Entry *entry, const Error *why) {
        Channel__Refusal refusal = CHANNEL__REFUSAL__INIT;
        Channel__Failure failure = CHANNEL__FAILURE__INIT;

        failure.code = (char *) error_name(why->code);
        failure.message = (char *) why->message;
        refusal.turn_id = (char *) entry->turn_id;
        refusal.attempt = entry->attempt;
        refusal.failure = &failure;
        l->actions->send(l->userdata, patron, MESSAGE(REFUSAL, refusal, &refusal));

        if (why->code == ERROR_AT_CAPACITY) {
                patron->awaits_slot = true;
                if (has_room(l))
                        send_offers(l, patron);
        }
}

static const Error at_capacity = { ERROR_AT_CAPACITY, "The node has no free slot." };
static const Error forgotten = {
        ERROR_RESULT_FORGOTTEN,
        "This turn has run, and its result was delivered. The hub's store is an older copy."
};

/* Gives the stored entry, or else a blank one that counts as refused before any attempt. Returns false if
 * the reference is malformed, or names what is another hub's. */
static bool find_entry(Ledger *l, const Patron *patron, const Channel__TurnReference *reference,
                       Entry *ret) {
        if (!reference || !random_id_is_valid(reference->turn_id) ||
            !agent_id_is_valid(reference->agent_id) || !name_is_valid(reference->hub_id) ||
            reference->number == 0)
                return false;

        const Turn *open = ledger_turn(l, reference->turn_id);
        if (open)
                *ret = open->entry;
        if (open || l->writes->load(l->store, reference->turn_id, ret))
                return streq(ret->hub_key, patron->key);
        if (l->writes->load_agent(l->store, reference->agent_id, ret) && !streq(ret->hub_key, patron->key))
                return false;

        *ret = (Entry) { .number = reference->number,
                         .state = ENTRY_REFUSED,
                         .is_monitor = reference->is_monitor };
        STRING_COPY(ret->turn_id, reference->turn_id);
        STRING_COPY(ret->agent_id, reference->agent_id);
        STRING_COPY(ret->hub_key, patron->key);
        STRING_COPY(ret->hub_id, reference->hub_id);
        return true;
}

static void refuse_sender(Ledger *l, Patron *patron, const Channel__TurnReference *reference,
                          uint64_t after_event) {
        if (reference)
                send_verdict(l, patron, reference->turn_id, after_event,
                             &(Error) { ERROR_SENDER_REFUSED,
                                        "The turn is malformed, or belongs to another hub." });
}

static void bury(Ledger *l, Patron *patron, Entry *entry, uint64_t after_event, const Error *why) {
        entry->state = ENTRY_TOMBSTONE;
        l->writes->save(l->store, entry);
        send_verdict(l, patron, entry->turn_id, after_event, why);
}

int ledger_check_flavor(const Ledger *l, const char *name, Error *error) {
        const Channel__Flavor *flavor = NULL;

        for (size_t i = 0; i < l->offer->n_flavors; i++)
                if (streq(l->offer->flavors[i]->name, name))
                        flavor = l->offer->flavors[i];

        if (!flavor || !isempty(flavor->problem))
                return error_set(error, ERROR_UNSATISFIABLE, "The node cannot run the harness %.70s. %s",
                                 name, flavor ? flavor->problem : "It has no such harness.");
        return 0;
}

int ledger_check_inspection(const Ledger *l, const Patron *patron, const char *agent_id, Error *error) {
        Entry entry;

        if (!l->offer->allows_inspection)
                return error_set(error, ERROR_INSPECTION_NOT_ALLOWED,
                                 "The node does not show its agents' files. That takes --allow-inspection.");
        if (patron->is_refused || patron->is_revoked)
                return error_set(error, ERROR_SENDER_REFUSED, "The node does not serve this hub.");
        if (!agent_id_is_valid(agent_id) || !l->writes->load_agent(l->store, agent_id, &entry) ||
            !streq(entry.hub_key, patron->key))
                return error_set(error, ERROR_NOT_FOUND,
                                 "The agent has no workspace on the node, or not yet.");
        return 0;
}

static int admit_monitor(const Ledger *l, const Patron *patron, const Channel__Dispatch *dispatch,
                         Error *error) {
        if (check_monitor_allowed(l, patron, error) < 0)
                return -EPERM;
        if (dispatch->workspace)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A monitor has no repository.");
        if (l->is_shutting_down)
                return error_set(error, ERROR_WORKER_DRAINED, "The node's machine is shutting down.");
        if (l->n_monitors >= MONITORS_PER_NODE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "The node has %d monitors already. Stop one.",
                                 MONITORS_PER_NODE_MAX);
        return 0;
}

static int admit(const Ledger *l, const Patron *patron, const Channel__Dispatch *dispatch, Error *error) {
        if (patron->is_refused || (l->offer->requires_pin && !dispatch->pinned))
                return error_set(error, ERROR_SENDER_REFUSED, "The node %s.",
                                 patron->is_refused ? "does not serve this hub" :
                                                      "takes only work that names it");
        if (l->is_draining)
                return error_set(error, ERROR_WORKER_DRAINED, "The node is draining.");
        if (dispatch->task->prompt.len > PROMPT_SIZE_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "A prompt has at most 4 MiB.");
        if (dispatch->turn->is_monitor)
                return admit_monitor(l, patron, dispatch, error);
        if (ledger_check_flavor(l, dispatch->flavor, error) < 0)
                return -EINVAL;
        if (!has_room(l))
                return error_copy(error, &at_capacity);
        return 0;
}

static void close_repeated_turns(Ledger *l, const Patron *patron, const Channel__Dispatch *dispatch) {
        Channel__TurnReference earlier = *dispatch->turn;
        Entry entry;

        for (size_t i = 0;
             i < MIN(dispatch->n_repeated_turns, (size_t) TURNS_PER_AGENT_MAX) && --earlier.number > 0;
             i++) {
                earlier.turn_id = dispatch->repeated_turns[i];
                if (find_entry(l, patron, &earlier, &entry) && entry.state == ENTRY_REFUSED) {
                        entry.state = ENTRY_DONE;
                        l->writes->save(l->store, &entry);
                }
        }
}

static void try_launch(Ledger *l, Patron *patron, Entry *entry, const Channel__Dispatch *dispatch) {
        usec_t timeout = MIN(dispatch->task->timeout_usec, 1000 * USEC_PER_DAY);
        Error error;

        entry->attempt = dispatch->attempt;
        if (admit(l, patron, dispatch, &error) < 0) {
                l->writes->save(l->store, entry);
                return send_refusal(l, patron, entry, &error);
        }

        close_repeated_turns(l, patron, dispatch);
        entry->state = ENTRY_PREPARING;
        entry->has_workspace = dispatch->workspace;
        entry->is_monitor = dispatch->turn->is_monitor;
        entry->deadline = timeout > 0 ? l->now + timeout : 0;
        STRING_COPY(entry->boot_id, l->boot_id);

        Turn *turn = ledger_adopt(l, entry);

        send_offers(l, patron);
        l->actions->prepare(l->userdata, turn, dispatch);
        l->actions->watch(l->userdata, turn, 0);
}

static void on_dispatch(Ledger *l, Patron *patron, const Channel__Dispatch *dispatch) {
        Entry entry;

        if (!find_entry(l, patron, dispatch->turn, &entry))
                refuse_sender(l, patron, dispatch->turn, dispatch->after_event);
        else if (ledger_turn(l, entry.turn_id))
                l->actions->watch(l->userdata, ledger_turn(l, entry.turn_id), dispatch->after_event);
        else if (entry.state == ENTRY_DONE)
                send_verdict(l, patron, entry.turn_id, dispatch->after_event, &forgotten);
        else if (entry.state == ENTRY_TOMBSTONE)
                send_verdict(l, patron, entry.turn_id, dispatch->after_event,
                             &(Error) { ERROR_STOPPED, "The turn was stopped before it started." });
        else if (!dispatch->task)
                bury(l, patron, &entry, dispatch->after_event,
                     &(Error) { ERROR_NODE_LOST,
                                "The node's ledger is an older copy, and does not hold this turn." });
        else if (dispatch->attempt <= entry.attempt)
                send_refusal(l, patron, &entry, &at_capacity);
        else
                try_launch(l, patron, &entry, dispatch);
}

static void on_stop(Ledger *l, Patron *patron, const Channel__Stop *stop) {
        Entry entry;
        Error why;

        if (!stop->why || !find_entry(l, patron, stop->turn, &entry))
                return refuse_sender(l, patron, stop->turn, stop->after_event);

        (void) error_set(&why, error_from_name(stop->why->reason) ?: ERROR_STOPPED, "%s", stop->why->error);

        Turn *turn = ledger_turn(l, entry.turn_id);
        if (turn) {
                /* Its worker is gone, but its branch may be on the way to the origin. */
                if (!turn->is_running && turn->entry.has_workspace && why.code == ERROR_STOPPED)
                        l->actions->stop(l->userdata, turn);
                stop_turn(l, turn, why.code, why.message);
                l->actions->watch(l->userdata, turn, stop->after_event);
        } else if (entry.state == ENTRY_DONE)
                send_verdict(l, patron, entry.turn_id, stop->after_event, &forgotten);
        else
                bury(l, patron, &entry, stop->after_event, &why);
}

static Turn *own_turn(const Ledger *l, const Patron *patron, const char *turn_id) {
        Turn *turn = ledger_turn(l, turn_id);

        return turn && turn->patron == patron ? turn : NULL;
}

static void on_archive(Ledger *l, Patron *patron, const char *agent_id) {
        Entry entry;

        if (!agent_id_is_valid(agent_id) ||
            (l->writes->load_agent(l->store, agent_id, &entry) && !streq(entry.hub_key, patron->key)))
                return;

        TAILQ_FOREACH_SAFE(turn, &l->turns, link)
                if (streq(turn->entry.agent_id, agent_id))
                        close_turn(l, turn);
        l->actions->archive(l->userdata, patron, agent_id);
}

static void on_reconcile(Ledger *l, Patron *patron, const Channel__Reconcile *reconcile) {
        _cleanup_free_ Channel__TurnReference *references = new0(Channel__TurnReference, l->n_turns);
        _cleanup_free_ Channel__TurnReference **pointers = new0(Channel__TurnReference *, l->n_turns);
        Channel__Report report = CHANNEL__REPORT__INIT;
        Channel__Offer offer = offer_for(l, patron);
        _cleanup_strv_ char **accepted = NULL;
        Entry entry;
        Turn *turn;

        TAILQ_FOREACH(turn, &l->turns, link)
                if (turn->patron == patron) {
                        Channel__TurnReference *reference = &references[report.n_open_turns];

                        *reference = (Channel__TurnReference) {
                                PROTOBUF_C_MESSAGE_INIT(&channel__turn_reference__descriptor),
                                turn->entry.turn_id,
                                turn->entry.agent_id,
                                turn->entry.hub_id,
                                turn->entry.number,
                                turn->entry.is_monitor
                        };
                        pointers[report.n_open_turns++] = reference;
                }

        accepted = new0(char *, reconcile->n_doubtful_turns + 1);
        for (size_t i = 0; i < reconcile->n_doubtful_turns; i++)
                if (strlen(reconcile->doubtful_turns[i]) == TURN_PREFIX_LENGTH &&
                    l->writes->load(l->store, reconcile->doubtful_turns[i], &entry) &&
                    entry.state != ENTRY_REFUSED && streq(entry.hub_key, patron->key))
                        accepted[report.n_accepted_turns++] = xstrdup(entry.turn_id);

        report.ledger_id = l->id;
        report.offer = &offer;
        report.open_turns = pointers;
        report.accepted_turns = accepted;
        patron->is_reconciled = true;
        l->actions->send(l->userdata, patron, MESSAGE(REPORT, report, &report));
        review_monitors(l);
}

void ledger_message(Ledger *l, Patron *patron, const Message *m) {
        Turn *turn;

        if (m->kind_case == CHANNEL__MESSAGE__KIND_RECONCILE)
                return on_reconcile(l, patron, m->reconcile);
        if (!patron->is_reconciled)
                return;

        switch (m->kind_case) {
        case CHANNEL__MESSAGE__KIND_DISPATCH:
                return on_dispatch(l, patron, m->dispatch);
        case CHANNEL__MESSAGE__KIND_STOP:
                return on_stop(l, patron, m->stop);
        case CHANNEL__MESSAGE__KIND_STEER:
                if ((turn = own_turn(l, patron, m->steer->turn_id)) && m->steer->message)
                        l->actions->steer(l->userdata, turn, m->steer->message);
                return;
        case CHANNEL__MESSAGE__KIND_VERDICT:
                if ((turn = own_turn(l, patron, m->verdict->turn_id)) && m->verdict->verdict &&
                    !turn->entry.is_monitor)
                        l->actions->take_verdict(l->userdata, turn, m->verdict->verdict);
                return;
        case CHANNEL__MESSAGE__KIND_BUNDLE_PIECE:
                if (m->bundle_piece->request &&
                    (turn = own_turn(l, patron, m->bundle_piece->request->turn_id)))
                        l->actions->take_bundle_piece(l->userdata, turn, m->bundle_piece);
                return;
        case CHANNEL__MESSAGE__KIND_PULL:
                if ((turn = own_turn(l, patron, m->pull->turn_id)) && turn->entry.is_monitor)
                        l->actions->pull(l->userdata, turn, m->pull);
                return;
        case CHANNEL__MESSAGE__KIND_ACKNOWLEDGE:
                if ((turn = own_turn(l, patron, m->acknowledge->turn_id)))
                        close_turn(l, turn);
                return;
        case CHANNEL__MESSAGE__KIND_ARCHIVE:
                return on_archive(l, patron, m->archive->agent_id);
        default:
                return;
        }
}
