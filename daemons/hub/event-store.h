#pragma once

#include "hub/store.h"

/* The part of the store that holds events, schedules, hooks and petitions. The void pointers are the
 * Database. */
void add_event(void *db, const Completion *event, Bytes text);
void save_event(void *db, const Completion *event);
void delete_event(void *db, const Completion *event);
void save_schedule(void *db, const Schedule *schedule, bool is_new);
void delete_schedule(void *db, const Schedule *schedule);
void save_hook(void *db, const Hook *hook, bool is_new);
void delete_hook(void *db, const Hook *hook);
void save_petition(void *db, const Petition *petition);
void delete_petition(void *db, const Petition *petition);

/* Appends up to @size bytes from @offset on. */
void load_event_text(Database *db, const Completion *event, uint64_t offset, size_t size, Buffer *out);

#define EVENT_COLUMNS                                                                                      \
        "hub_id, seq, kind, source, type, time, number, dropped, reason, error, was_leased, is_consumed, " \
        "length(text)"

/* Each takes a row of its table, and returns false if that makes no sense. */
bool load_event(Row *row, Model *model);
bool load_schedule(Row *row, Model *model);
bool load_hook(Row *row, Model *model);
bool load_petition(Row *row, Model *model);
