#pragma once

#include "hub/engine.h"

/* What the engine's files share. */

static inline void tick_by(Engine *e, usec_t when) {
        e->next_tick = MIN(e->next_tick, when);
}

static inline usec_t turn_deadline(const Turn *turn) {
        usec_t timeout = turn->agent->constraints.timeout;

        return timeout > 0 ? turn->created + timeout : USEC_INFINITY;
}

/* It is for an agent's first prompt, and for nothing that is said after that. */
static inline const char *turn_grant(const Turn *turn) {
        return turn->number == 1 ? turn->agent->constraints.approval : NULL;
}

/* engine.c */
void turn_changed(Engine *e, Turn *turn);
/* Records an outcome. The first ends the turn; a second is delivered as superseded. */
void turn_complete(Engine *e, const Completion *outcome);
/* The same for one that the hub makes up. */
void turn_conclude(Engine *e, Turn *turn, Worker__State state, ErrorCode reason, const char *message);
/* Tells the turn's node, if it is connected, what the hub wants of it now. It is safe to repeat. */
void turn_drive(Engine *e, Turn *turn);
void send_stop_to(Engine *e, const Node *node, Channel__TurnReference *reference, uint64_t after_event,
                  ErrorCode reason, const char *message);

/* requests.c */
/* Returns 1 with what the request did before, or 0 with only its digest. @id may be empty. */
int recall_request(Engine *e, const Hub *hub, const char *id, Key digest, PastRequest *ret, Error *error);
void remember_request(Engine *e, const Hub *hub, const char *id, const PastRequest *request);
/* Offers the worker the messages that it has not consumed. It is safe to repeat. */
void send_messages(Engine *e, const Turn *turn);
void forget_message(Engine *e, Turn *turn, const char *id);
/* Of a turn that has ended. The next one repeats its prompt. */
bool never_reached_harness(const Turn *turn);
void forget_messages(Engine *e, Turn *turn);
/* Those that came too late for @ended become the agent's next turn. */
void continue_with_messages(Engine *e, Turn *ended);

/* budget.c */
int check_hub_budget(const Hub *hub, Error *error);
/* Its own, and its hub id's. */
int check_agent_budget(const Agent *agent, Error *error);
Budget budget_left(const Agent *agent);
void enforce_hub_budget(Engine *e, Hub *hub);

/* events.c */
void take_events(Engine *e, Node *node, const Channel__Events *events);

/* placement.c */
bool turn_fits(const Turn *turn, const Node *node, Buffer *why);
void place_turn(Engine *e, Turn *turn);
/* The same for a turn that has been waiting. Returns false if it goes on waiting. */
bool try_to_place(Engine *e, Turn *turn);
/* Gives @node queued turns for as long as it has room. */
void fill_node(Engine *e, Node *node);
/* What nodes offer has changed, or which of them count. */
void review_queue(Engine *e);
/* The same if no node but @node can have come to fit a turn. */
void review_queue_for(Engine *e, const Node *node);
void expire_queue(Engine *e);

/* doubt.c */
/* A turn id is the start of a random id, then a seal by which the hub knows it without its store. */
void turn_id_make(const Engine *e, const char *seed, const char *agent_id, const char *hub_id,
                  char ret[static RANDOM_ID_SIZE]);
bool turn_is_ours(const Engine *e, const Channel__TurnReference *reference);
/* Whether @node, which may be NULL, is yet to say which doubtful turns it has had. */
static inline bool is_awaited(const Node *node) {
        return node && !node->has_reported && !node->is_lost;
}

/* Returns true if @turn may go to @target now. If not, it is tried again once it may. */
bool clear_doubt(Engine *e, Turn *turn, const Node *target);
/* A node has reported or is lost, so turns that it might have had can go elsewhere. */
void review_doubt(Engine *e);
void suspect_turn(Engine *e, Turn *turn);
/* @node will never say whether it has had the doubtful turns. NULL is a node that the store lacks. */
void suspect_turns_of(Engine *e, const Node *node);
/* The relay is there. Sends a stamp again that it has not answered, and in time gives up waiting for it. */
void chase_stamp(Engine *e);

/* delivery.c */
void serve_waiters(Engine *e, Hub *hub);
/* @text may be any bytes. @failure may be NULL. */
void post_event(Engine *e, const HubEvent *event, Bytes text, const Error *failure);
/* The same, for several in a row. serve_waiters() must follow. */
void file_event(Engine *e, const HubEvent *event, Bytes text, const Error *failure);

/* retention.c */
/* Has the node delete the workspace, now or when it is back. */
void archive_on_node(Engine *e, Node *node, const char *agent_id);
/* Archives the hub's oldest agents if this one makes a batch too many settled ones. */
void review_settled(Engine *e, Agent *agent);
void forget_old_event(Engine *e, Hub *hub, const Completion *spared);

/* reconcile.c */
/* With @is_final the node will never give an outcome. Otherwise one may still come, as superseded. */
void lose_turn(Engine *e, Turn *turn, bool is_final, const char *what_happened);
void send_acknowledge(Engine *e, const Node *node, const char *turn_id);
void drop_node(Engine *e, Node *node);
void send_archive(Engine *e, const Node *node, const char *agent_id);

/* triggers.c: what schedules and hooks share. @definition is the arguments that made one. */
/* With this many in an inbox they pause. */
#define UNREAD_MAX 10000
int trigger_check(Json *definition, Error *error);
/* Posts @event instead, and returns false, if there is no prompt or the spawn is refused. */
bool trigger_spawn(Engine *e, Json *definition, const HubEvent *event, Bytes text,
                   char ret_agent_id[static AGENT_ID_SIZE]);
/* Sets *@ret to the schedule, hook or monitor of @of_hub in @list that has the name @typed, or to NULL. */
#define FIND_SOURCE(list, of_hub, noun, typed, ret, error)                                         \
        ({                                                                                         \
                char name_[NAME_SIZE] = "";                                                        \
                (void) name_normalize(typed, name_);                                               \
                TAILQ_FOREACH(*(ret), list, link)                                                  \
                        if ((*(ret))->hub == (of_hub) && streq((*(ret))->name, name_))             \
                                break;                                                             \
                *(ret) ? 0 :                                                                       \
                         error_set(error, ERROR_NOT_FOUND, "The hub id %s has no " noun " %.70s.", \
                                   (of_hub)->id, typed);                                           \
        })
bool trigger_is_repeat(Json *existing, Json *definition);
bool agent_is_at_work(const Engine *e, const char *agent_id);

/* hooks.c */
void hooks_may_have_room(Engine *e, const Hub *hub);

/* schedules.c */
void run_schedules(Engine *e);

/* silence.c */
/* It has been heard lately, so the hub has not just woken up. */
bool relay_is_up(const Engine *e);
void check_silence(Engine *e, bool has_relay_answered);

static inline void turn_reached(Engine *e, const Turn *turn, Milestone milestone) {
        if (e->actions->reached)
                e->actions->reached(e->userdata, turn, milestone);
}
