#include "hub/page.h"

/* The frames that MCP adds to each entry of a list. */
#define FRAME_RESERVE 120

Page page_new(const char *key) {
        Page page = { json_new_object() };

        page.entries = json_set(page.result, key, json_new_array());
        json_set(page.result, "next_after", NULL);
        return page;
}

bool page_add(Page *page, const char *id, Json *entry) {
        page->size += strlen(json_format(entry)) + FRAME_RESERVE;
        if (page->last && page->size > LIST_SIZE_MAX) {
                json_object_put(entry);
                json_set_string(page->result, "next_after", page->last);
                return false;
        }

        json_append(page->entries, entry);
        page->last = id;
        return true;
}
