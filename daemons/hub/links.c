#include "hub/links.h"
#include "base/log.h"
#include "hub/inspection.h"
#include "member/outlet.h"

#define LINKS_MAX 20000
/* A handshake takes about a millisecond, and those that are answered together keep every caller waiting. */
#define DIALS_AT_ONCE 8
#define DIAL_PAUSE (4 * USEC_PER_MSEC)
/* With more under way, all would finish late, or time out together. A silent node soon gives up its place.
 */
#define HANDSHAKES_MAX 128
#define HANDSHAKE_PATIENCE (2 * USEC_PER_SEC)
#define HEARTBEATS_AT_ONCE 64
#define HEARTBEAT_PAUSE (4 * USEC_PER_MSEC)

typedef struct Link {
        Manager *manager;
        TAILQ_ENTRY(Link) link, queue_link;
        char name[NAME_SIZE];
        bool is_present;
        /* That of the links which are due, or in their handshake, or NULL. */
        LinkQueue *queue;

        Outlet outlet;
        bool has_opened;
        usec_t dialled;
        sd_event_source *redial;
        unsigned n_failures;
} Link;

static Link *find_link(Manager *m, const char *name) {
        return INDEX_FIND(&m->links_by_name, name, Link, name);
}

static void enqueue(Link *l, LinkQueue *queue) {
        if (l->queue) {
                TAILQ_REMOVE(&l->queue->links, l, queue_link);
                l->queue->n--;
        }
        if ((l->queue = queue)) {
                TAILQ_INSERT_TAIL(&queue->links, l, queue_link);
                queue->n++;
        }
}

void links_send(void *userdata, const Node *node, const Message *message) {
        Manager *m = userdata;
        Link *l = must(find_link(m, node->name));

        outlet_send(&l->outlet, message, m->gate, gate_hold);
}

static void hang_up(Link *l) {
        if (l && l->outlet.channel)
                channel_fail(l->outlet.channel, &(Error) { ERROR_STREAM_ERROR, "The hub hung up." });
}

void links_disconnect(void *userdata, const Node *node) {
        hang_up(find_link(userdata, node->name));
}

void links_reset(Manager *m) {
        Link *l;

        TAILQ_FOREACH(l, &m->links, link)
                hang_up(l);
}

void links_name_undialled(Manager *m) {
        Link *l;

        TAILQ_FOREACH(l, &m->due_links.links, queue_link)
                engine_node_undialled(&m->engine, l->name, true);
}

static int on_heartbeat(sd_event_source *source, usec_t now, void *userdata) {
        Manager *m = userdata;
        Link *l = m->next_to_beat;

        if (!l) {
                l = TAILQ_FIRST(&m->links);
                m->is_beating = false;
        }
        for (size_t n = 0; l && n < HEARTBEATS_AT_ONCE; l = TAILQ_NEXT(l, link))
                if (channel_is_open(l->outlet.channel)) {
                        channel_send(l->outlet.channel, EMPTY_MESSAGE(HEARTBEAT, heartbeat));
                        m->is_beating = true;
                        n++;
                }

        usec_t interval = MIN(HEARTBEAT_INTERVAL, m->engine.lost_after / 3);

        m->next_to_beat = l;
        if (m->is_beating)
                timer_arm(m->daemon->event, &m->heartbeat, l ? HEARTBEAT_PAUSE : interval, on_heartbeat, m);
        return 0;
}

static void on_open(Channel *channel, void *userdata) {
        Link *l = userdata;

        log_record(RECORD(NONE, .machine = l->name), "Reached the node %s.", l->name);
        l->has_opened = true;
        enqueue(l, NULL);
        engine_node_connected(manager_engine(l->manager), channel_peer(channel));
        if (!l->manager->is_beating)
                (void) on_heartbeat(NULL, 0, l->manager);
}

static void on_message(Channel *channel, const Message *message, void *userdata) {
        Link *l = userdata;
        Engine *e = manager_engine(l->manager);

        /* Only a channel that lasts resets the back-off. */
        if (e->now - l->dialled > HEARTBEAT_INTERVAL)
                l->n_failures = 0;
        engine_node_message(e, model_ensure_node(&e->model, l->name), message);
        if (message->kind_case == CHANNEL__MESSAGE__KIND_INSPECTED)
                inspection_take(l->manager, l->name, message->inspected);
}

static int dial(sd_event_source *source, usec_t now, void *userdata);

static void on_close(Channel *channel, const Error *error, void *userdata) {
        Link *l = userdata;
        Engine *e = manager_engine(l->manager);
        Node *node = model_node(&e->model, l->name);

        /* A node that keeps failing is logged once. */
        if (EXCHANGE(l->has_opened, false) || l->n_failures == 0)
                log_record(RECORD(NONE, .machine = l->name), "No channel to the node %s: %s", l->name,
                           error->message);

        l->outlet.channel = channel_free(channel);
        enqueue(l, NULL);
        inspections_node_gone(l->manager, l->name);
        if (node)
                engine_node_disconnected(e, node);
        timer_arm(l->manager->daemon->event, &l->redial, redial_delay(l->n_failures++), dial, l);
}

static void open_channel(Link *l) {
        static const ChannelHandler handler = { on_open, on_message, .on_close = on_close };
        Member *member = &l->manager->member;

        if (!l->is_present || !uplink_connection(member->uplink))
                return;

        enqueue(l, &l->manager->handshakes);
        l->outlet.generation++;
        l->dialled = steady_now();
        l->outlet.channel = channel_dial(&member->channels, uplink_connection(member->uplink), l->name,
                                         ROLE_NODE, &handler, l);
}

static int on_pause_over(sd_event_source *source, usec_t now, void *userdata);

static void dial_due(Manager *m) {
        Link *l;

        while ((l = TAILQ_FIRST(&m->handshakes.links)) && steady_now() >= l->dialled + HANDSHAKE_PATIENCE)
                enqueue(l, NULL);

        if ((l = TAILQ_FIRST(&m->due_links.links)) && !EXCHANGE(m->is_dialling, true))
                timer_arm(m->daemon->event, &m->dial_pause, DIAL_PAUSE, on_pause_over, m);
        for (; l && m->n_recent_dials < DIALS_AT_ONCE && m->handshakes.n < HANDSHAKES_MAX;
             l = TAILQ_FIRST(&m->due_links.links)) {
                m->n_recent_dials++;
                enqueue(l, NULL);
                engine_node_undialled(manager_engine(m), l->name, false);
                open_channel(l);
        }
}

static int on_pause_over(sd_event_source *source, usec_t now, void *userdata) {
        Manager *m = userdata;

        m->is_dialling = false;
        m->n_recent_dials = 0;
        dial_due(m);
        return 0;
}

static int dial(sd_event_source *source, usec_t now, void *userdata) {
        Link *l = userdata;

        if (l->is_present && !l->queue && !l->outlet.channel) {
                enqueue(l, &l->manager->due_links);
                engine_node_undialled(manager_engine(l->manager), l->name, true);
        }
        dial_due(l->manager);
        return 0;
}

void links_on_presence(const char *name, bool is_present, void *userdata) {
        Manager *m = userdata;
        Link *l = find_link(m, name);

        if (!l) {
                if (m->n_links >= LINKS_MAX)
                        return;

                l = new0(Link, 1);
                l->manager = m;
                STRING_COPY(l->name, name);
                TAILQ_INSERT_TAIL(&m->links, l, link);
                index_add(&m->links_by_name, l->name);
                m->n_links++;
        }

        l->is_present = is_present;
        if (is_present) {
                l->n_failures = 0;
                engine_node_present(manager_engine(m), name);
                (void) dial(NULL, 0, l);
        }
}

bool links_is_present(Manager *m, const char *name) {
        const Link *l = find_link(m, name);

        return l && l->is_present;
}

void links_forget_presence(Manager *m) {
        Link *l;

        TAILQ_FOREACH(l, &m->links, link)
                l->is_present = false;
}

void links_done(Manager *m) {
        TAILQ_FOREACH_SAFE(l, &m->links, link) {
                index_remove(&m->links_by_name, l->name);
                channel_free(l->outlet.channel);
                sd_event_source_disable_unref(l->redial);
                free(l);
        }
        sd_event_source_disable_unref(m->heartbeat);
        sd_event_source_disable_unref(m->dial_pause);
}
