#include "hub/story.h"
#include "base/audit.h"
#include "hub/views.h"

static Record story_record(LogEvent event, const Turn *turn) {
        return (Record) { event, turn->agent->id, turn->agent->hub->id,
                          turn->node ? turn->node->name : NULL };
}

void story_reached(void *userdata, const Turn *turn, Milestone milestone) {
        static const struct {
                LogEvent event;
                const char *words;
        } milestones[] = {
                [MILESTONE_QUEUED] = { EVENT_INSTRUCTED, "Continued with" },
                [MILESTONE_MESSAGE_HELD] = { EVENT_INSTRUCTED, "Got a message for" },
                [MILESTONE_PLACED] = { EVENT_PLACED },
                [MILESTONE_STOP_ASKED] = { EVENT_INSTRUCTED, "Stopping" },
                [MILESTONE_DELIVERED] = { EVENT_DELIVERED, "Delivered the result of" },
        };
        Record record = story_record(milestones[milestone].event, turn);
        Manager *m = userdata;

        if (milestone == MILESTONE_PLACED)
                return audit(m->gate, &record, "Placed turn %u on %s.", turn->number, record.machine);

        record.uid = m->asking ? bus_caller_uid(m->asking) : "";
        const char *by = isempty(record.uid) ? "" : ", as asked by uid ";

        if (milestone != MILESTONE_QUEUED || turn->number > 1)
                return audit(m->gate, &record, "%s turn %u%s%s.", milestones[milestone].words, turn->number,
                             by, record.uid);

        record.event = EVENT_SPAWNED;
        audit(m->gate, &record, "Spawned in the hub id %s%s%s.", record.hub_id, by, record.uid);
}

void story_ended_turn(Manager *m, const Completion *outcome) {
        Record record = story_record(EVENT_ENDED, outcome->turn);

        record.reason = error_name(outcome->reason);
        audit(m->gate, &record, "Turn %u %s%s%s.", outcome->turn->number, state_name(outcome->state),
              isempty(record.reason) ? "" : ": ", record.reason);
}
