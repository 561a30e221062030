#pragma once

#include "base/layout.h"
#include "base/setting.h"
#include "base/tunnel-text.h"

#define APPROVERS_MAX 32

/* A section [Repository PATTERN] of node.conf. */
typedef struct RepositoryConfig {
        char *pattern;
        char *setup_command;
        char **copy_files; /* /SOURCE or /SOURCE:TARGET */
        bool has_cache, trusts_settings;
} RepositoryConfig;

/* node.conf, which nfltrctl writes and both the node and its launcher read. Lists are strvs, unset strings
 * are NULL, and unset numbers 0. */
typedef struct NodeConfig {
        char *name;
        char *description;
        uint64_t max_agents;
        char **labels;    /* KEY=VALUE */
        char **harnesses; /* "claude-code", "shell" or NAME=COMMAND */
        char *claude_path;
        char **agent_environment; /* KEY=VALUE */
        bool allow_all_tools, allows_monitors, allows_inspection;
        bool no_sandbox;
        char *tool_policy_file;
        char **approval_keys; /* "owner", 64 hexadecimal digits, or a path */

        char **serve_hubs; /* patterns */
        bool requires_pin;
        char **allow_repos; /* patterns, from repository_pattern() */
        char *workspace;
        uint64_t disk_max, keep_free;
        RepositoryConfig *repositories;
        size_t n_repositories;
        TunnelSettings tunnels;

        char *agent_user;
        char **supplementary_groups;
        char **read_only_paths;
        char **read_write_paths;
        uint64_t memory_max;
        uint64_t cpu_quota_percent;
        uint64_t tasks_max;
} NodeConfig;

extern const Setting node_settings[];

/* Checks what no single setting can. */
int node_config_verify(const NodeConfig *config, Error *error);
/* Reads and verifies the files. Call node_config_done() even after a failure. */
int node_config_load(const Layout *layout, NodeConfig *config, Error *error);
/* Replaces @config, or fails and leaves it alone. What running agents depend on stays, with a warning. */
int node_config_reload(const Layout *layout, NodeConfig *config, Error *error);
/* The second half of that. It leaves the old settings in @fresh. */
void node_config_replace(NodeConfig *config, NodeConfig *fresh);
/* Says what runs on this node in spite of its tool policy, or returns NULL. */
char *node_config_describe_unpoliced(const NodeConfig *config);
/* KeepFree=, or its default for a disk of @total bytes. */
uint64_t node_config_keep_free(const NodeConfig *config, uint64_t total);
void node_config_done(NodeConfig *config);
