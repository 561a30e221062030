/* A monitor is bound to its node, and that node's ledger, in the commit that makes it. It never moves, so
 * the ledger alone keeps it from launching twice. Its lines and its cursor share a commit. */

#include "hub/monitors.h"
#include "base/text.h"
#include "hub/engine-private.h"

#define NODES_EXPLAINED_MAX 8
/* JSON's readers count no further. */
#define NUMBER_MAX (UINT64_C(1) << 53)

#define FOREACH_OPEN_MONITOR(m, e, of_node)                                                     \
        for (Hub *hub_ = TAILQ_FIRST(&(e)->model.hubs); hub_; hub_ = TAILQ_NEXT(hub_, link))    \
                for (Monitor *m = TAILQ_FIRST(&hub_->monitors); (m); (m) = TAILQ_NEXT(m, link)) \
                        if ((m)->node == (of_node) && (m)->state != MONITOR_ENDED)

static const Error stopped = { ERROR_STOPPED, "The monitor was stopped." };

static size_t count_unread(const Monitor *m) {
        return hub_count_unread(m->hub, SOURCE_MONITOR, m->name);
}

static Monitor *find_open(const Engine *e, const Node *node, const char *turn_id) {
        Monitor *m = INDEX_FIND(&e->model.monitors_by_turn, turn_id, Monitor, turn_id);

        return m && m->node == node && m->state != MONITOR_ENDED ? m : NULL;
}

static void post(Engine *e, Monitor *m, const char *type, uint64_t number, usec_t time, Bytes text,
                 const Error *failure) {
        HubEvent event = { m->hub, SOURCE_MONITOR, .time = time, .number = number,
                           .n_dropped = number - m->last_posted - 1 };

        STRING_COPY(event.source, m->name);
        STRING_COPY(event.type, type);
        m->last_posted = number;
        file_event(e, &event, text, failure);
}

/* Archiving ends the command if it still runs, however long its node is away. */
static void end_monitor(Engine *e, Monitor *m, const Error *why) {
        m->state = MONITOR_ENDED;
        m->reason = why->code;
        post(e, m, "end", m->last_line + 1, e->time_of_day,
             bytes_from_string(why->code == ERROR_NONE ? "The command exited with status 0." : ""), why);
        e->writes->save_monitor(e->store, m, false);
        archive_on_node(e, m->node, m->agent_id);
        serve_waiters(e, m->hub);
}

static void lose_monitor(Engine *e, Monitor *m, const char *what_happened) {
        Error why;

        (void) error_set(&why, m->state == MONITOR_STOPPING ? ERROR_STOPPED : ERROR_NODE_LOST,
                         "The node %s %s. Any lines that it still held are lost.", m->node->name,
                         what_happened);
        end_monitor(e, m, &why);
}

/* Asks for more lines, unless that would be only a few. */
static void pull(Engine *e, Monitor *m) {
        uint64_t room = MONITOR_WINDOW - MIN(count_unread(m), (size_t) MONITOR_WINDOW);
        uint64_t until_line = m->state == MONITOR_STOPPING ? NUMBER_MAX : m->last_line + room;
        Channel__Pull message = CHANNEL__PULL__INIT;

        if (m->state == MONITOR_ENDED || !m->node->is_connected ||
            until_line < m->until_line + MONITOR_WINDOW / 3)
                return;

        message.turn_id = m->turn_id;
        message.after_event = m->last_event;
        message.until_line = m->until_line = until_line;
        e->actions->send(e->userdata, m->node, MESSAGE(PULL, pull, &message));
}

static void send_dispatch(Engine *e, Monitor *m, Channel__TurnReference *reference) {
        Json *constraints = json_get(m->definition, "constraints");
        Channel__Dispatch dispatch = CHANNEL__DISPATCH__INIT;
        Worker__Task task = WORKER__TASK__INIT;

        task.prompt = proto_field(json_get_bytes(m->definition, "command"));
        task.timeout_usec = json_get_unsigned(constraints, "timeout_ms") * USEC_PER_MSEC;
        dispatch.turn = reference;
        dispatch.attempt = 1;
        dispatch.after_event = m->last_event;
        dispatch.task = m->state == MONITOR_STARTING ? &task : NULL;
        dispatch.pinned = !isempty(json_get_string(constraints, "machine"));
        e->actions->send(e->userdata, m->node, MESSAGE(DISPATCH, dispatch, &dispatch));
}

/* Tells the node, if it is connected, what the hub wants of it now. It is safe to repeat. */
static void drive(Engine *e, Monitor *m) {
        Channel__TurnReference reference = { PROTOBUF_C_MESSAGE_INIT(&channel__turn_reference__descriptor),
                                             m->turn_id,
                                             m->agent_id,
                                             m->hub->id,
                                             1,
                                             .is_monitor = true };

        if (!m->node->is_connected)
                return;

        if (m->state == MONITOR_STOPPING)
                send_stop_to(e, m->node, &reference, m->last_event, stopped.code, stopped.message);
        else
                send_dispatch(e, m, &reference);
        m->until_line = 0;
        pull(e, m);
}

static void post_line(Engine *e, Monitor *m, uint64_t number, usec_t time, Bytes line) {
        _cleanup_buffer_ Buffer text = {};

        text_append_printable(&text, text_head(line, CUT_LINE_SIZE_MAX));
        post(e, m, "line", number, MIN(time, e->time_of_day), buffer_bytes(&text), NULL);
}

static uint64_t count_lines(Bytes text) {
        uint64_t n = 0;

        for (size_t i = 0; i < text.size; i++)
                n += text.data[i] == '\n';
        return n;
}

static void take_lines(Engine *e, Monitor *m, const Worker__Lines *lines, size_t *room) {
        Bytes text = proto_bytes(lines->text);
        uint64_t n = count_lines(text), n_posted = MIN(n, (uint64_t) *room);

        if (lines->last >= NUMBER_MAX || lines->last < m->last_line + n)
                return end_monitor(
                        e, m, &(Error) { ERROR_SPOOL_CORRUPT, "The monitor's lines are out of order." });

        for (uint64_t i = 0; i < n_posted; i++) {
                Bytes line =
                        bytes_head(text, (const uint8_t *) memchr(text.data, '\n', text.size) - text.data);

                post_line(e, m, lines->last - n + 1 + i, lines->time_usec, line);
                text = bytes_skip(text, line.size + 1);
        }

        *room -= n_posted;
        m->n_dropped += lines->last - m->last_line - n_posted;
        m->last_line = lines->last;
}

static void take_failure(Engine *e, Monitor *m, const char *code, const char *message) {
        Error why;

        (void) error_set(&why, error_from_name(code) ?: ERROR_INTERNAL, "%s", message);
        end_monitor(e, m, &why);
}

static void take_monitor_events(Engine *e, Monitor *m, const Channel__Events *events) {
        size_t room = MONITOR_UNREAD_MAX - MIN(count_unread(m), (size_t) MONITOR_UNREAD_MAX);

        m->n_dropped_at_node = MIN(events->dropped_lines, NUMBER_MAX);
        if (m->state == MONITOR_STARTING)
                m->state = MONITOR_RUNNING;
        else if (events->n_events == 0)
                return;

        for (size_t i = 0; i < events->n_events && m->state != MONITOR_ENDED; i++) {
                const Worker__Event *event = events->events[i];

                /* After a restore some are left out, and their lines count as dropped. */
                if (event->number <= m->last_event || event->number >= NUMBER_MAX)
                        continue;

                m->last_event = event->number;
                if (event->kind_case == WORKER__EVENT__KIND_LINES)
                        take_lines(e, m, event->lines, &room);
                else if (event->kind_case != WORKER__EVENT__KIND_OUTCOME)
                        continue;
                else if (event->outcome->state == WORKER__STATE__STATE_COMPLETED)
                        end_monitor(e, m, &(Error) {});
                else
                        take_failure(e, m, event->outcome->reason, event->outcome->error);
        }

        e->writes->save_monitor(e->store, m, false);
        serve_waiters(e, m->hub);
        pull(e, m);
}

bool take_monitor_message(Engine *e, Node *node, const Message *message) {
        Monitor *m = NULL;

        if (message->kind_case == CHANNEL__MESSAGE__KIND_EVENTS &&
            (m = find_open(e, node, message->events->turn_id)))
                take_monitor_events(e, m, message->events);
        else if (message->kind_case == CHANNEL__MESSAGE__KIND_REFUSAL && message->refusal->failure &&
                 (m = find_open(e, node, message->refusal->turn_id)))
                take_failure(e, m, message->refusal->failure->code, message->refusal->failure->message);
        return m;
}

void refill_from_monitor(Engine *e, const HubEvent *event) {
        Monitor *m;

        TAILQ_FOREACH(m, &event->hub->monitors, link)
                if (streq(m->name, event->source))
                        pull(e, m);
}

void reconcile_monitors(Engine *e, Node *node, const Channel__Report *report) {
        FOREACH_OPEN_MONITOR(m, e, node) {
                if (streq(m->ledger_id, node->ledger_id))
                        drive(e, m);
                else
                        lose_monitor(e, m, "has lost its ledger");
        }

        /* The store is older than these, and they would run for ever where nobody sees them. */
        for (size_t i = 0; i < report->n_open_turns; i++)
                if (report->open_turns[i]->is_monitor && !find_open(e, node, report->open_turns[i]->turn_id))
                        send_archive(e, node, report->open_turns[i]->agent_id);
}

void review_monitors_of(Engine *e, const Node *node) {
        FOREACH_OPEN_MONITOR(m, e, node) {
                if (!node->offer)
                        lose_monitor(e, m, "was revoked");
                else if (m->state == MONITOR_STOPPING)
                        lose_monitor(e, m, "is out of reach, and will stop the command when it is back");
        }
}

int engine_find_monitor(const Hub *hub, const char *typed, Monitor **ret, Error *error) {
        return FIND_SOURCE(&hub->monitors, hub, "monitor", typed, ret, error);
}

void engine_stop_monitor(Engine *e, Monitor *m) {
        if (m->state >= MONITOR_STOPPING)
                return;

        m->state = MONITOR_STOPPING;
        e->writes->save_monitor(e->store, m, false);
        if (m->node->is_lost)
                review_monitors_of(e, m->node);
        else
                drive(e, m);
}

/* Returns ERROR_NONE if the node will do. */
static ErrorCode check_node(const Constraints *c, const Node *node, Buffer *why) {
        if (!constraints_fit_machine(c, node->name, node->offer, why))
                return ERROR_NO_WORKER;
        if (!node->offer->allows_monitors) {
                buffer_printf(why, "it lacks --allow-monitors");
                return ERROR_MONITORS_NOT_ALLOWED;
        }
        if (node->is_lost || node->offer->is_draining) {
                buffer_printf(why, node->is_lost ? "it is unreachable" : "it is draining");
                return ERROR_NO_WORKER;
        }
        return ERROR_NONE;
}

/* A connected node comes first, and then the one with the fewest monitors. */
static size_t burden(const Engine *e, const Node *node) {
        size_t n = node->is_connected ? 0 : MONITORS_PER_NODE_MAX;

        FOREACH_OPEN_MONITOR(m, e, node) {
                n++;
        }
        return n;
}

static int choose_node(const Engine *e, Json *wishes, Node **ret, Error *error) {
        _cleanup_(constraints_done) Constraints constraints = {};
        _cleanup_buffer_ Buffer reasons = {};
        ErrorCode code = ERROR_NO_WORKER;
        size_t n_explained = 0, least = SIZE_MAX;
        Node *node;

        if (constraints_init(&constraints, wishes, error) < 0)
                return -EINVAL;

        TAILQ_FOREACH(node, &e->model.nodes, link) {
                _cleanup_buffer_ Buffer why = {};

                if (!node->offer ||
                    (!isempty(constraints.machine) && !streq(constraints.machine, node->name)))
                        continue;

                ErrorCode misfit = check_node(&constraints, node, &why);
                size_t n = misfit == ERROR_NONE ? burden(e, node) : SIZE_MAX;

                if (n < least) {
                        least = n;
                        *ret = node;
                }
                if (misfit == ERROR_MONITORS_NOT_ALLOWED)
                        code = misfit;
                if (misfit != ERROR_NONE && n_explained++ < NODES_EXPLAINED_MAX)
                        buffer_printf(&reasons, " %s (%.150s)", node->name, buffer_string(&why));
        }

        if (least < SIZE_MAX)
                return 0;
        return error_set(error, code, "No node can run the monitor:%s. `nfltrctl nodes` lists them.",
                         n_explained > 0              ? buffer_string(&reasons) :
                         isempty(constraints.machine) ? " none has joined" :
                                                        " none has that name");
}

/* One that has ended gives up its name, and once its events are read, its place. */
static int make_room(Engine *e, Hub *hub, const char *name, Error *error) {
        Monitor *m;

        if (engine_find_monitor(hub, name, &m, error) >= 0) {
                if (m->state != MONITOR_ENDED)
                        return error_set(error, ERROR_ALREADY_EXISTS,
                                         "There is a monitor %s already. Stop it, or choose another name.",
                                         name);
                if (count_unread(m) > MONITOR_WINDOW)
                        return error_set(
                                error, ERROR_LIMIT_EXCEEDED,
                                "Many events of the last monitor %s are unread. Collect them first.", name);
        } else if (hub->n_monitors >= MONITORS_PER_HUB_MAX) {
                TAILQ_FOREACH(m, &hub->monitors, link)
                        if (m->state == MONITOR_ENDED && count_unread(m) == 0)
                                break;
                if (!m)
                        return error_set(
                                error, ERROR_LIMIT_EXCEEDED,
                                "A hub id has at most %d monitors. Stop one, and collect its events.",
                                MONITORS_PER_HUB_MAX);
        }

        if (m) {
                e->writes->delete_monitor(e->store, m);
                model_remove_monitor(&e->model, m);
        }
        return 0;
}

int engine_start_monitor(Engine *e, Hub *hub, Json *definition, Monitor **ret, Error *error) {
        Monitor plan = { hub, .definition = definition, .created = e->time_of_day };
        Bytes command = json_get_bytes(definition, "command");

        if (name_normalize(json_get_string(definition, "name"), plan.name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A monitor's name is " NAME_RULE ".");
        if (text_trim(command).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The command is empty.");
        if (engine_find_monitor(hub, plan.name, ret, error) >= 0 &&
            trigger_is_repeat((*ret)->definition, definition))
                return 0;
        if (choose_node(e, json_get(definition, "constraints"), &plan.node, error) < 0 ||
            make_room(e, hub, plan.name, error) < 0)
                return -EINVAL;

        /* The id has no seal, so that no hub ever adopts it as an agent's turn. */
        agent_id_make(plan.agent_id);
        random_id_make(plan.turn_id);
        STRING_COPY(plan.ledger_id, plan.node->ledger_id);

        *ret = model_add_monitor(&e->model, &plan);
        e->writes->save_monitor(e->store, *ret, true);
        drive(e, *ret);
        return 0;
}
