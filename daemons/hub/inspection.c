#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"
#include "hub/inspection.h"
#include "hub/links.h"
#include "hub/page.h"
#include "hub/views.h"

#define INSPECTIONS_MAX 64
#define ANSWER_TIMEOUT (20 * USEC_PER_SEC)
#define CURSOR_SIZE (2 * NAME_MAX + 1)

typedef struct Inspection {
        Manager *manager;
        TAILQ_ENTRY(Inspection) link;
        const Client *client;
        sd_bus_message *call;
        sd_event_source *timeout;
        char node[NAME_SIZE];
        uint64_t serial, offset;
        size_t size;
        bool is_listing, wants_hex;
} Inspection;

static void inspection_free(Inspection *i) {
        TAILQ_REMOVE(&i->manager->inspections, i, link);
        i->manager->n_inspections--;
        sd_event_source_disable_unref(i->timeout);
        sd_bus_message_unref(i->call);
        free(i);
}

static void inspection_fail(Inspection *i, const Error *why) {
        (void) bus_reply_error(i->call, why);
        inspection_free(i);
}

static int on_timeout(sd_event_source *source, usec_t now, void *userdata) {
        inspection_fail(userdata,
                        &(Error) { ERROR_STREAM_ERROR, "The agent's node did not answer in 20 s." });
        return 0;
}

static int ask(const ToolCall *t, Worker__Look *look, Error *error) {
        Channel__Inspect inspect = CHANNEL__INSPECT__INIT;
        Bytes path = json_get_bytes(t->arguments, "path");
        Manager *m = t->manager;
        Agent *agent;

        if (find_agent(t, json_get_string(t->arguments, "agent_id"), &agent, error) < 0)
                return -ENOENT;

        const Node *node = agent_home(agent);
        if (!node)
                return error_set(error, ERROR_NOT_FOUND,
                                 "The agent has not reached a node, so it has no workspace.");
        if (!node->is_connected)
                return error_set(error, ERROR_AGENT_OFFLINE, "The agent's node, %s, is not connected.",
                                 node->name);
        if (!node->offer->allows_inspection)
                return error_set(
                        error, ERROR_INSPECTION_NOT_ALLOWED,
                        "The node %s does not show its agents' files. That takes --allow-inspection.",
                        node->name);
        if (memchr(path.data, '\0', path.size))
                return error_set(error, ERROR_INVALID_ARGUMENT, "A path has no NUL in it.");
        if (m->n_inspections >= INSPECTIONS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "%d reads of files are under way already. Try again.", INSPECTIONS_MAX);

        Inspection *i = new0(Inspection, 1);

        *i = (Inspection) { m,
                            .client = t->client,
                            .call = sd_bus_message_ref(t->call),
                            .serial = ++m->last_inspection,
                            .offset = look->offset,
                            .size = look->size,
                            .is_listing = look->is_listing,
                            .wants_hex = json_get_bool(t->arguments, "hex") };
        STRING_COPY(i->node, node->name);
        TAILQ_INSERT_TAIL(&m->inspections, i, link);
        m->n_inspections++;
        timer_arm(m->daemon->event, &i->timeout, ANSWER_TIMEOUT, on_timeout, i);

        look->path = (char *) strempty(json_get_string(t->arguments, "path"));
        inspect.serial = i->serial;
        inspect.agent_id = agent->id;
        inspect.look = look;
        links_send(m, node, MESSAGE(INSPECT, inspect, &inspect));
        return 0;
}

/* A cursor is a name in hexadecimal, which needs no frame and survives JSON whatever its bytes are. */
int list_files(const ToolCall *t, Error *error) {
        const char *cursor = strempty(json_get_string(t->arguments, "after"));
        Worker__Look look = WORKER__LOOK__INIT;
        size_t size = strlen(cursor) / 2;
        uint8_t after[NAME_MAX];

        if (size > sizeof(after) || hex_decode(cursor, after, size) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "after takes the last page's next_after.");

        look.is_listing = true;
        look.after = proto_field(BYTES(after, size));
        return ask(t, &look, error);
}

int read_workspace_file(const ToolCall *t, Error *error) {
        Worker__Look look = WORKER__LOOK__INIT;

        look.offset = json_get_unsigned(t->arguments, "offset");
        look.size = json_get_bool(t->arguments, "hex") ? LOOK_SIZE_MAX : LIST_SIZE_MAX;
        return ask(t, &look, error);
}

static Json *view_entry(const Worker__DirectoryEntry *entry, Bytes name) {
        Json *view = json_new_object();

        json_set(view, "file_name", json_new_text(name));
        json_set_string(view, "type",
                        S_ISREG(entry->mode) ? "file" :
                        S_ISDIR(entry->mode) ? "directory" :
                        S_ISLNK(entry->mode) ? "link" :
                                               "other");
        json_set_unsigned(view, "bytes", entry->size);
        set_time(view, "modified", entry->modified_usec);
        if (S_ISLNK(entry->mode))
                json_set(view, "link_target",
                         json_new_text(bytes_head(proto_bytes(entry->link_target), PATH_MAX)));
        return view;
}

static Json *view_listing(const Worker__Sight *sight) {
        /* The page points to the last that it took. */
        char cursors[2][CURSOR_SIZE];
        Page page = page_new("files");

        for (size_t i = 0; i < sight->n_entries; i++) {
                Bytes name = bytes_head(proto_bytes(sight->entries[i]->name), NAME_MAX);

                hex_encode(name, cursors[i % 2]);
                if (!page_add(&page, cursors[i % 2], view_entry(sight->entries[i], name)))
                        return page.result;
        }

        if (sight->has_more_entries)
                json_set_string(page.result, "next_after", page.last);
        return page.result;
}

static Json *view_piece(const Inspection *i, const Worker__Sight *sight) {
        Bytes data = bytes_head(proto_bytes(sight->data), i->size);
        /* The file may have shrunk under the read. */
        uint64_t end = data.size < i->size ? i->offset + data.size : sight->file_size;
        Json *view = json_new_object();

        if (i->wants_hex) {
                _cleanup_free_ char *hex = new0(char, 2 * data.size + 1);

                hex_encode(data, hex);
                json_set_string(view, "text", hex);
                json_set(view, "next_offset", NULL);
                if (i->offset + data.size < end)
                        json_set_unsigned(view, "next_offset", i->offset + data.size);
        } else
                set_page(view, "text", data, i->offset, end, LIST_SIZE_MAX);

        json_set_unsigned(view, "total_bytes", sight->file_size);
        return view;
}

void inspection_take(Manager *m, const char *node_name, const Channel__Inspected *inspected) {
        const Worker__Sight *sight = inspected->sight;
        Inspection *i;
        Error why;

        TAILQ_FOREACH(i, &m->inspections, link)
                if (i->serial == inspected->serial && streq(i->node, node_name))
                        break;
        if (!i || !sight)
                return;

        if (!isempty(sight->reason)) {
                (void) error_set(&why, error_from_name(sight->reason), "%s", sight->error);
                return inspection_fail(i, &why);
        }

        (void) manager_reply_json(m, i->call, i->is_listing ? view_listing(sight) : view_piece(i, sight));
        inspection_free(i);
}

void inspections_node_gone(Manager *m, const char *name) {
        TAILQ_FOREACH_SAFE(i, &m->inspections, link)
                if (streq(i->node, name))
                        inspection_fail(i, &(Error) { ERROR_AGENT_OFFLINE,
                                                      "The agent's node went away. Try again." });
}

void inspections_client_gone(Manager *m, const Client *client, const Error *why) {
        TAILQ_FOREACH_SAFE(i, &m->inspections, link)
                if (i->client == client)
                        inspection_fail(i, why);
}
