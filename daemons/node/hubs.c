#include <fnmatch.h>

#include "base/log.h"
#include "base/text.h"
#include "node/berths.h"
#include "node/hubs.h"
#include "node/inspection.h"
#include "node/story.h"
#include "node/worker.h"

#define VISITORS_MAX 256

typedef struct Visitor {
        Manager *manager;
        TAILQ_ENTRY(Visitor) link;
        Channel *channel;
        /* Once it has proved to be a hub, and until that hub opens another channel. */
        Patron *patron;
} Visitor;

void hubs_send(void *userdata, Patron *patron, const Message *message) {
        if (message->kind_case == CHANNEL__MESSAGE__KIND_REFUSAL)
                story_refused(userdata, patron, message->refusal);
        outlet_send(&patron->outlet, message, ((Manager *) userdata)->gate, gate_hold);
}

static void on_removed(const LauncherRequest *request, const Launcher__Reply *reply) {
        Channel__Archive archived = CHANNEL__ARCHIVE__INIT;
        Manager *m = request->userdata;

        /* The hub asks again when it next connects. */
        if (!reply || !isempty(reply->error))
                return log_agent(request->agent_id, "Could not delete the workspace. %s",
                                 reply ? reply->error : "");

        berth_delete(m, request->agent_id);
        archived.agent_id = (char *) request->agent_id;
        outlet_send(&request->patron->outlet, MESSAGE(ARCHIVED, archived, &archived), m->gate,
                    gate_hold_lazily);
}

void hubs_archive(void *userdata, Patron *patron, const char *agent_id) {
        LauncherRequest request = { LAUNCHER__OPERATION__OPERATION_REMOVE, .is_repeatable = true,
                                    .on_reply = on_removed, .userdata = userdata, .patron = patron };

        STRING_COPY(request.agent_id, agent_id);
        launcher_submit(((Manager *) userdata)->launcher, &request);
}

static void dismiss(Visitor *v) {
        Patron *patron = TAKE_PTR(v->patron);

        if (patron) {
                patron->outlet.channel = NULL;
                patron->outlet.generation++;
                patron->is_reconciled = false;
        }
}

static bool is_served(char *const *patterns, const char *name) {
        STRV_FOREACH(pattern, patterns)
                if (fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
                        return true;
        return !patterns;
}

void hubs_review(Manager *m) {
        Visitor *v;

        TAILQ_FOREACH(v, &m->visitors, link)
                if (v->patron)
                        v->patron->is_refused =
                                !is_served(m->abilities.config.serve_hubs, channel_peer(v->channel)->name);
}

static void on_open(Channel *channel, void *userdata) {
        const Principal *peer = channel_peer(channel);
        Visitor *v = userdata, *older;
        char key[KEY_HEX_SIZE];

        if (!role_is_hub(peer->role)) {
                log_record(
                        RECORD(DENIED, .asked_by = peer->name, .reason = error_name(ERROR_SENDER_REFUSED)),
                        "Refused a machine that is not certified as a hub of this fleet.");
                return channel_refuse(channel, &(Error) { ERROR_SENDER_REFUSED,
                                                          "A node takes work only from its fleet's hubs." });
        }

        hex_encode(KEY_BYTES(peer->key), key);
        Patron *patron = ledger_patron(&v->manager->ledger, key);

        TAILQ_FOREACH(older, &v->manager->visitors, link)
                if (older->patron == patron) {
                        dismiss(older);
                        channel_fail(older->channel,
                                     &(Error) { ERROR_STREAM_ERROR, "The hub has connected again." });
                }

        log_record(RECORD(NONE, .machine = peer->name), "The hub %s has connected.", peer->name);
        v->patron = patron;
        patron->outlet.channel = channel;
        hubs_review(v->manager);
        manager_probe(v->manager);
}

static void on_message(Channel *channel, const Message *message, void *userdata) {
        Visitor *v = userdata;

        if (message->kind_case == CHANNEL__MESSAGE__KIND_INSPECT)
                return inspection_start(v->manager, v->patron, message->inspect);
        ledger_message(manager_ledger(v->manager), v->patron, message);
}

static void on_drained(Channel *channel, void *userdata) {
        workers_resume(((Visitor *) userdata)->manager);
}

static void visitor_free(Visitor *v) {
        dismiss(v);
        TAILQ_REMOVE(&v->manager->visitors, v, link);
        v->manager->n_visitors--;
        channel_free(v->channel);
        free(v);
}

static void on_close(Channel *channel, const Error *error, void *userdata) {
        Visitor *v = userdata;

        if (v->patron)
                log_record(RECORD(NONE, .machine = channel_peer(channel)->name),
                           "No channel to the hub %s: %s", channel_peer(channel)->name, error->message);
        visitor_free(v);
}

void hubs_on_incoming(uint64_t call, void *userdata) {
        static const ChannelHandler handler = { on_open, on_message, on_drained, on_close };
        Manager *m = userdata;

        if (m->n_visitors >= VISITORS_MAX || m->is_asleep)
                return;

        Visitor *v = new0(Visitor, 1);

        v->manager = m;
        v->channel =
                channel_accept(&m->member.channels, uplink_connection(m->member.uplink), call, &handler, v);
        TAILQ_INSERT_TAIL(&m->visitors, v, link);
        m->n_visitors++;
}

void hubs_reset(Manager *m, const Error *why) {
        Visitor *v;

        TAILQ_FOREACH(v, &m->visitors, link) {
                dismiss(v);
                channel_refuse(v->channel, why);
        }
}

void hubs_leave(Manager *m) {
        TAILQ_FOREACH_SAFE(v, &m->visitors, link) {
                channel_send(v->channel, EMPTY_MESSAGE(LEAVING, leaving));
                visitor_free(v);
        }
}

void hubs_set_asleep(Manager *m, bool is_asleep) {
        m->is_asleep = is_asleep;
        if (is_asleep)
                hubs_leave(m);
        else if (m->member.uplink)
                uplink_redial(m->member.uplink);
}
