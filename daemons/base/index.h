#pragma once

#include "base/macro.h"

/* Finds objects by a string that lives inside them, as a char array. It owns nothing; zero-initialise it.
 * It is a balanced tree, so no choice of keys makes it slow. */
typedef struct Index {
        void *root;
} Index;

/* @key must be new, and must not change until it is removed. */
void index_add(Index *index, const char *key);
void index_remove(Index *index, const char *key);
void *index_find(const Index *index, const char *key, size_t key_offset);

#define INDEX_FIND(index, key, type, member) ((type *) index_find(index, key, offsetof(type, member)))
