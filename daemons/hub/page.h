#pragma once

#include "base/hub-tools.h"

/* What a result may take besides its list or its page. */
#define ENVELOPE_SIZE (3 * KIB)
#define LIST_SIZE_MAX (REPLY_SIZE_MAX - ENVELOPE_SIZE)

/* One page of a list. */
typedef struct Page {
        Json *result, *entries;
        size_t size;
        const char *last;
} Page;

Page page_new(const char *key);
/* Takes over @entry. Returns false once the page is full. */
bool page_add(Page *page, const char *id, Json *entry);
