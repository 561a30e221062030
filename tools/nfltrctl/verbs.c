#include "nfltrctl/verbs.h"

/* clang-format off */
const Verb *const verbs[] = {
        &verb_status, &verb_doctor, &verb_top, &verb_nodes, &verb_metrics,

        &verb_spawn, &verb_wait, &verb_send, &verb_stop, &verb_list, &verb_show, &verb_logs, &verb_diff,
        &verb_fetch, &verb_ls, &verb_cat,

        &verb_mcp, &verb_orch, &verb_install_hook,

        &verb_up, &verb_setup, &verb_relay_init, &verb_hub_join, &verb_invite, &verb_node_join,
        &verb_node_login,

        &verb_invitations, &verb_withdraw, &verb_revoke, &verb_forget, &verb_node_exec, &verb_node_drain,
        &verb_node_abort, &verb_node_resume, &verb_hub_move, &verb_relay_accounts, &verb_relay_remove,
        &verb_backup, &verb_restore,

        &verb_schedule_add, &verb_schedule_list, &verb_schedule_delete, &verb_hook_add, &verb_hook_list,
        &verb_hook_secret, &verb_hook_revoke, &verb_monitor_start, &verb_monitor_list, &verb_monitor_stop,

        &verb_answer, &verb_approve, &verb_grant, &verb_tell, &verb_pair, &verb_devices,

        &verb_expose, &verb_forward, &verb_dial, &verb_tunnels, &verb_share, &verb_shares,

        &verb_key_add, &verb_key_list, &verb_presence, &verb_mailbox_append, &verb_mailbox_pull,
        &verb_mailbox_ack, &verb_mailbox_list, &verb_mailbox_delete, &verb_blob_put, &verb_blob_get,
        &verb_blob_list, &verb_blob_delete,

        &verb_wake_hook, &verb_bridge,

        NULL,
};
/* clang-format on */

const char *verb_heading(const Verb *verb) {
        static const struct {
                const Verb *first;
                const char *heading;
        } sections[] = {
                { &verb_status, "Watching" },
                { &verb_spawn, "Agents" },
                { &verb_mcp, "Claude Code" },
                { &verb_up, "Setting up" },
                { &verb_invitations, "Running a fleet" },
                { &verb_schedule_add, "Events" },
                { &verb_answer, "The owner" },
                { &verb_expose, "Tunnels and shares" },
                { &verb_key_add, "At the relay" },
                { &verb_wake_hook, "Run by other programs" },
        };

        for (size_t i = 0; i < ELEMENTSOF(sections); i++)
                if (sections[i].first == verb)
                        return sections[i].heading;
        return NULL;
}
