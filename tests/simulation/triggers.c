/* A hook and some schedules in a hub id of their own, their sender, their reader and their audit. Each post
 * and each schedule is an item, named by a letter, that must come as one event or one agent. */

#include "bus.h"
#include "hub/event-store.h"
#include "hub/feeds.h"
#include "mail.h"

#define HUB_ID "triggers"
#define ITEMS_MAX 8
#define RETRY_DELAY (3 * USEC_PER_SEC)

typedef struct Item {
        bool is_post, spawns;
        usec_t delay;
        /* The relay or the hub has said yes, and its sender has heard that. */
        bool is_promised, is_done;
        uint64_t seq;
        bool is_consumed;
} Item;

static struct {
        Item items[ITEMS_MAX];
        size_t n_items;
        bool hook_spawns, is_reading, was_restored;
        char hook_id[RANDOM_ID_SIZE];
} state;

static char name_of(const Item *item) {
        return (char) ('a' + (item - state.items));
}

static void promise(char name) {
        trace("has taken the item %c", name);
        state.items[name - 'a'].is_promised = true;
        state.items[name - 'a'].is_done = !one_in(4);
}

static Hub *the_hub(Engine *e) {
        return model_ensure_hub(&e->model, HUB_ID);
}

/* Its agents fit no node, and so end at once. */
static Json *definition(const char *name, bool spawns) {
        Json *json = json_new_object();

        json_set_string(json, "name", name);
        json_set_string(json, "request_id", name);
        json_set_string(json, spawns ? "prompt" : "text", name);
        if (spawns) {
                Json *constraints = json_set(json, "constraints", json_new_object());

                json_set_string(constraints, "machine", "nowhere");
                json_set_unsigned(constraints, "timeout_ms", 1000);
        }
        return json;
}

static void on_hook_made(sd_bus_message *m, const Error *error) {
        if (!error)
                STRING_COPY(state.hook_id, (const char *) m->answers.memory);
}

static void on_hook_ready(Manager *m, const Hook *hook, const Error *error, void *userdata) {
        sd_bus_message reply = { .on_reply = on_hook_made };

        if (error)
                return;

        buffer_append(&reply.answers, BYTES_OF(hook->id));
        bus_reply(reply);
}

static void make_hook(void *userdata) {
        _cleanup_json_ Json *json = definition("hook", state.hook_spawns);
        Manager *m = world.hubs->manager;
        Engine *e = manager_engine(m);
        Error error;
        Hook *hook;

        if (uplink_connection(m->member.uplink) &&
            engine_create_hook(e, the_hub(e), json, &hook, &error) >= 0)
                feeds_await(m, hook, on_hook_ready, NULL);
}

static void on_schedule_made(sd_bus_message *m, const Error *error) {
        if (!error)
                promise(name_of(m->userdata));
}

static void make_schedule(void *userdata) {
        const Item *item = userdata;
        _cleanup_json_ Json *json = definition((char[]) { name_of(item), '\0' }, item->spawns);
        Engine *e = manager_engine(world.hubs->manager);
        Schedule *schedule;
        Error error;

        json_set_unsigned(json, "in_ms", item->delay / USEC_PER_MSEC);
        if (engine_create_schedule(e, the_hub(e), json, &schedule, &error) < 0)
                violation("%s", error.message);
        bus_reply((sd_bus_message) { .on_reply = on_schedule_made, .userdata = userdata });
}

static void post(void *userdata) {
        mail_post(state.hook_id, name_of(userdata), promise);
}

static void attempt(void *userdata) {
        Item *item = userdata;
        bool needs_relay = item->is_post && !isempty(state.hook_id);
        Host *host = needs_relay ? world.relay : world.hubs;

        if (item->is_done || state.was_restored)
                return;

        if (host->frozen_until <= world.now)
                later(host, 0, needs_relay ? post : item->is_post ? make_hook : make_schedule, item);
        later(NULL, RETRY_DELAY, attempt, item);
}

void triggers_plan(usec_t window) {
        memset(&state, 0, sizeof(state));
        if (!world.has_triggers)
                return;

        state.n_items = 1 + roll(ITEMS_MAX);
        state.hook_spawns = one_in(3);
        for (Item *item = state.items; item < state.items + state.n_items; item++) {
                usec_t time = roll(window + RETRY_DELAY);

                *item = (Item) { !one_in(3), one_in(3), roll_span(RUN_TIME_MAX) };
                later(NULL, time, attempt, item);
                world.calm = MAX(world.calm, world.now + time + item->delay);
        }
}

static void go_on_reading(void) {
        state.is_reading = false;
        triggers_read(world.hubs);
}

static void on_acknowledged(sd_bus_message *m, const Error *error) {
        if (m->userdata)
                ((Item *) m->userdata)->is_consumed |= !error;
        go_on_reading();
}

static void acknowledge(void *userdata) {
        const Item *item = userdata;
        Engine *e = manager_engine(world.hubs->manager);

        engine_acknowledge(e, the_hub(e), item->seq);
        bus_reply((sd_bus_message) { .on_reply = on_acknowledged, .userdata = userdata });
}

static void on_read(sd_bus_message *m, const Error *error) {
        Item *item = m->userdata;

        if (error)
                return go_on_reading();

        trace("delivers the item %c", name_of(item));
        require(item->seq == 0 || item->seq == m->epoch || state.was_restored, "The item %c came twice.",
                name_of(item));
        require(!item->is_consumed || state.was_restored,
                "The item %c came again after its acknowledgement.", name_of(item));
        tally(item->is_post ? "item: from a hook" : "item: from a schedule");
        item->seq = m->epoch;
        later(world.hubs, one_in(4) ? roll_span(5 * USEC_PER_SEC) : 0, acknowledge, item);
}

/* Returns NULL for what the hub says of the hook itself. */
static Item *item_of(Manager *m, const Completion *c) {
        _cleanup_proto_ Worker__Input *input = c->turn ? store_writes.load_input(m->db, c->turn) : NULL;
        _cleanup_buffer_ Buffer text = {};

        if (!c->turn)
                load_event_text(m->db, c, 0, SIZE_MAX, &text);
        else
                buffer_append(&text,
                              input ? proto_bytes(input->data) : bytes_from_string(c->turn->agent->summary));
        return text.size == 1 ? &state.items[buffer_bytes(&text).data[0] - 'a'] : NULL;
}

static void read_next(void *userdata) {
        Engine *e = manager_engine(world.hubs->manager);
        const Completion *c = TAILQ_FIRST(&the_hub(e)->inbox);
        Item *item = c ? item_of(world.hubs->manager, c) : NULL;

        state.is_reading = c;
        if (item)
                bus_reply((sd_bus_message) { .on_reply = on_read, .userdata = item, .epoch = c->seq });
        else if (c) {
                engine_acknowledge(e, the_hub(e), c->seq);
                bus_reply((sd_bus_message) { .on_reply = on_acknowledged });
        }
}

void triggers_read(Host *hub) {
        if (world.has_triggers && hub == world.hubs && !EXCHANGE(state.is_reading, true))
                later(hub, roll_span(USEC_PER_SEC), read_next, NULL);
}

void triggers_restart(Host *hub) {
        if (hub == world.hubs)
                go_on_reading();
}

void triggers_excuse(Host *hub) {
        state.was_restored |= hub == world.hubs;
}

bool triggers_are_done(void) {
        if (!world.has_triggers || state.was_restored)
                return true;

        for (const Item *item = state.items; item < state.items + state.n_items; item++)
                if (!item->is_done || item->seq == 0)
                        return false;
        return mail_is_empty();
}

void triggers_conclude(void) {
        for (const Item *item = state.items; item < state.items + state.n_items; item++)
                require(!item->is_promised || item->seq > 0 || state.was_restored, "The item %c was lost.",
                        name_of(item));
}
