#include <search.h>

#include "base/alloc.h"
#include "base/index.h"

static int compare(const void *a, const void *b) {
        return strcmp(a, b);
}

void index_add(Index *index, const char *key) {
        const char **slot = must(tsearch(key, &index->root, compare));

        assert(*slot == key);
}

void index_remove(Index *index, const char *key) {
        (void) tdelete(key, &index->root, compare);
}

void *index_find(const Index *index, const char *key, size_t key_offset) {
        char **slot = tfind(key, &index->root, compare);

        return slot ? *slot - key_offset : NULL;
}
