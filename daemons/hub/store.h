#pragma once

#include "base/database.h"
#include "hub/engine.h"

/* The engine's model and writes in SQLite. Its store argument is the Database. */
extern const EngineStore store_writes;

typedef enum Part {
        PART_ANSWER,
        PART_LOG,
} Part;

int store_open(const char *directory, Database **ret, Error *error);
int store_load(Database *db, Model *model, Error *error);

/* All zeroes if the column holds no key. */
Key row_key(Row *row, int column);

static inline uint64_t part_size(const Turn *turn, Part part) {
        return part == PART_LOG ? turn->log_size : turn->answer_size;
}

/* Appends up to @size bytes from @offset on. */
void store_read_part(Database *db, const Turn *turn, Part part, uint64_t offset, size_t size, Buffer *out);
