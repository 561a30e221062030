#pragma once

#include "base/clock.h"

/* Buffers come and go with every turn of a busy loop, and each page that malloc gave back would fault in
 * again. So it keeps them, and once the loop is calm gives back all that is free, also between what is not.
 */
typedef struct Heap {
        sd_event *event;
        sd_event_source *timer;
        bool is_waiting;
        /* Since the timer was armed, or last fired. */
        usec_t work;
        usec_t last_trim_took;
} Heap;

void heap_init(Heap *heap, sd_event *event);
void heap_done(Heap *heap);
void heap_note_work(Heap *heap, usec_t length);
/* Much may have been freed, though with little work. */
void heap_note_release(Heap *heap);
