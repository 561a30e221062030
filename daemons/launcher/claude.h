#pragma once

#include "launcher/sandbox.h"

/* On the host: the executable as the operator named it, or the one on the standard PATH, or NULL. */
char *claude_find(const NodeConfig *config);
/* Whether @path starts with "#!". */
bool claude_is_script(const char *path);
/* As the agent, in its sandbox: checks that @path could be run, without running it. @host_path is what
 * claude_find() gave. */
int claude_check(const Sandbox *sandbox, const char *host_path, const char *path, Error *error);
