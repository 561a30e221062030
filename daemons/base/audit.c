#include <stdarg.h>
#include <stdio.h>

#include "base/audit.h"

typedef struct HeldRecord {
        Record record;
        char *message;
        /* What the record points to. */
        char **strings;
} HeldRecord;

static void release_record(void *payload, const Error *error) {
        _cleanup_free_ HeldRecord *held = payload;

        if (!error)
                log_record(&held->record, "%s", held->message);
        strv_free(held->strings);
        free(held->message);
}

static const char *keep(HeldRecord *held, const char *string) {
        char *copy = string ? xstrdup(string) : NULL;

        if (copy)
                strv_take(&held->strings, copy);
        return copy;
}

void audit(Gate *gate, const Record *record, const char *format, ...) {
        HeldRecord *held = new0(HeldRecord, 1);
        va_list ap;

        va_start(ap, format);
        if (vasprintf(&held->message, format, ap) < 0)
                abort();
        va_end(ap);

        held->record = (Record) { record->event,
                                  keep(held, record->agent_id),
                                  keep(held, record->hub_id),
                                  keep(held, record->machine),
                                  keep(held, record->account),
                                  keep(held, record->uid),
                                  keep(held, record->asked_by),
                                  keep(held, record->reason) };
        gate_hold_lazily(gate, release_record, held);
}
