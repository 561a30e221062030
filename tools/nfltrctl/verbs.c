#include "nfltrctl/verbs.h"

const Verb *const verbs[] = {
        &verb_status,         &verb_doctor,       &verb_top,         &verb_nodes,      &verb_spawn,
        &verb_wait,           &verb_send,         &verb_stop,        &verb_list,       &verb_show,
        &verb_logs,           &verb_diff,         &verb_fetch,       &verb_mcp,        &verb_orch,
        &verb_install_hook,   &verb_wake_hook,    &verb_up,          &verb_setup,      &verb_relay_init,
        &verb_relay_accounts, &verb_relay_remove, &verb_hub_join,    &verb_hub_move,   &verb_invite,
        &verb_invitations,    &verb_withdraw,     &verb_node_join,   &verb_node_login, &verb_node_exec,
        &verb_node_drain,     &verb_node_abort,   &verb_node_resume, &verb_revoke,     &verb_forget,
        &verb_backup,         &verb_restore,      &verb_metrics,     &verb_bridge,     NULL,
};
