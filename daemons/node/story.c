#include "node/story.h"
#include "base/audit.h"

static Record describe(const Manager *m, LogEvent event, const Entry *entry, const Patron *patron) {
        const Identity *identity = member_identity(&m->member);
        Channel *channel = patron->outlet.channel;

        return (Record) { event, entry->agent_id, entry->hub_id, identity ? identity->self.name : NULL,
                          .asked_by = channel ? channel_peer(channel)->name : NULL };
}

void story_refused(Manager *m, const Patron *patron, const Channel__Refusal *refusal) {
        Entry entry;

        /* That only means "later". */
        if (error_from_name(refusal->failure->code) == ERROR_AT_CAPACITY ||
            !m->ledger.writes->load(m->ledger.store, refusal->turn_id, &entry))
                return;

        Record record = describe(m, EVENT_REFUSED, &entry, patron);

        record.reason = refusal->failure->code;
        audit(m->gate, &record, "Refused turn %u: %s.", entry.number, record.reason);
}

void story_launched(Manager *m, const Turn *turn) {
        Record record = describe(m, EVENT_LAUNCHED, &turn->entry, turn->patron);

        log_record(&record, "Launching turn %u for %s.", turn->entry.number, record.asked_by ?: "its hub");
}

void story_ended(Manager *m, const Turn *turn, const char *reason) {
        Record record = describe(m, EVENT_ENDED, &turn->entry, turn->patron);

        record.reason = error_name(error_from_name(reason));
        log_record(&record, "Sent the outcome of turn %u%s%s.", turn->entry.number,
                   isempty(record.reason) ? "" : ": ", record.reason);
}
