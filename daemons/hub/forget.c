/* Forgetting nodes that are gone. The engine treats them as revoked, which also settles the doubtful turns.
 */

#include "base/log.h"
#include "hub/links.h"
#include "hub/owner-private.h"

static bool is_here(Manager *m, const Node *node) {
        return node->is_connected || links_is_present(m, node->name);
}

static int choose_named(Manager *m, const char *typed, char ***names, Error *error) {
        char name[NAME_SIZE];
        const Node *node = name_normalize(typed, name) >= 0 ? model_node(&m->engine.model, name) : NULL;

        if (!node || !node->offer)
                return error_set(error, ERROR_NOT_FOUND,
                                 "No node has that name. `nfltrctl nodes` lists them.");
        if (is_here(m, node))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s is connected. To shut it out anyway, run `nfltrctl revoke %s` on the owner.",
                        name, name);
        strv_add(names, name);
        return 0;
}

static int choose_gone(Manager *m, usec_t duration, char ***names, Error *error) {
        usec_t now = manager_engine(m)->now;
        const Node *node;

        /* Without the relay, nobody can tell which of them are back. */
        if (require_relay(m, error) < 0)
                return -ENOTCONN;

        TAILQ_FOREACH(node, &m->engine.model.nodes, link)
                if (node->offer && node->is_lost && !is_here(m, node) &&
                    usec_until(now, node->gone_since) >= duration)
                        strv_add(names, node->name);
        return 0;
}

int method_forget_nodes(sd_bus_message *call, void *userdata, sd_bus_error *bus_error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_strv_ char **names = NULL;
        Manager *m = userdata;
        const char *typed;
        usec_t duration;
        Error error;

        int r = sd_bus_message_read(call, "st", &typed, &duration);
        if (r < 0)
                return r;
        if (member_require_joined(&m->member, &error) < 0 ||
            (isempty(typed) ? choose_gone(m, duration, &names, &error) :
                              choose_named(m, typed, &names, &error)) < 0)
                return bus_reply_error(call, &error);

        bool is_owner = member_identity(&m->member)->self.role == ROLE_OWNER;
        STRV_FOREACH(name, names) {
                Node *node = model_node(&m->engine.model, *name);

                if (is_owner && owner_revoke(m, *name, bus_caller_uid(call), NULL, &error) < 0)
                        return bus_reply_error(call, &error);
                if (node->offer)
                        engine_node_revoked(manager_engine(m), node);
                log_info("Forgot the node %s.", *name);
        }

        if ((r = sd_bus_message_new_method_return(call, &reply)) < 0 ||
            (r = sd_bus_message_append_strv(reply, names)) < 0 ||
            (r = sd_bus_message_append(reply, "b", is_owner)) < 0)
                return r;
        return manager_reply(m, call, TAKE_PTR(reply));
}
