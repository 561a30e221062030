#pragma once

#include "hub/manager.h"

/* The model as the JSON that base/hub-tools.c declares. */
const char *turn_status(const Turn *turn);
const char *state_name(Worker__State state);
const char *source_kind_name(SourceKind kind);
const char *node_state(const Node *node);
/* The turn's scope unit, or "" if it has no node. */
char *turn_worker(const Turn *turn);

/* In RFC 3339. */
void set_time(Json *object, const char *key, usec_t time);
/* In hexadecimal. */
void set_key(Json *object, const char *name, const Key *key);

Json *view_usage(Usage usage);
Json *view_fleet(const Manager *m);
Json *view_node(const Node *node);
Json *view_agent(const Agent *agent);
Json *view_worker(const Turn *turn);
/* What a schedule and a hook have in common. */
Json *view_trigger(const char *name, Json *definition, uint64_t n_runs, const char *last_agent_id);
/* Its seq, agent, turn, state and reason; of an event, its seq, kind and source. */
Json *view_completion_heading(const Completion *completion);
/* Of the answer it holds as much as takes @room bytes of JSON. */
Json *view_completion(const Manager *m, const Completion *completion, bool is_redelivered, size_t room);
Json *view_event(const Manager *m, const Completion *event, bool is_redelivered, size_t room);

/* Sets @key to as much of @text as takes @room bytes of JSON, and next_offset. @text lies at @offset of @end
 * bytes. */
void set_page(Json *object, const char *key, Bytes text, uint64_t offset, uint64_t end, size_t room);
/* Sets @key to as much of a part from @offset on as takes @room bytes of JSON, and next_offset. */
void view_page(const Manager *m, Json *object, const char *key, const Turn *turn, Part part, uint64_t offset,
               uint64_t end, size_t room);
/* The same for an event's text, with total_bytes. */
void view_event_page(const Manager *m, Json *object, const Completion *event, uint64_t offset, size_t room);
