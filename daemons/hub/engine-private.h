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

/* engine.c */
void turn_changed(Engine *e, Turn *turn);
/* Records an outcome. The first ends the turn; a second is delivered as superseded. */
void turn_conclude(Engine *e, Turn *turn, Worker__State state, ErrorCode reason, const char *message);
/* Tells the turn's node, if it is connected, what the hub wants of it now. It is safe to repeat. */
void turn_drive(Engine *e, Turn *turn);

/* placement.c */
void place_turn(Engine *e, Turn *turn);
/* Gives @node queued turns for as long as it has room. */
void fill_node(Engine *e, Node *node);
/* What nodes offer has changed, or which of them count. */
void review_queue(Engine *e);
void expire_queue(Engine *e);

/* delivery.c */
void serve_waiters(Engine *e, Hub *hub);
/* Archives the hub's oldest agents if this one makes too many settled ones. */
void review_settled(Engine *e, Agent *agent);

/* reconcile.c */
void check_silence(Engine *e, bool has_relay_answered);
void send_archive(Engine *e, const Node *node, const char *agent_id);
