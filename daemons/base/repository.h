#pragma once

#include "base/macro.h"

/* 40 hexadecimal digits, or 64 in a SHA-256 repository. */
#define COMMIT_SIZE 65

/* A remote's canonical name is the same for every spelling of it: "github.com/acme/app" for the HTTPS, SSH
 * and scp forms, "host:8443/app" with a port of its own, and "/srv/git/app" for file:///srv/git/app.git.
 * Returns NULL for anything that git or a server might read differently than we do. */
char *repository_name(const char *url);
/* The same for an operator's pattern, in which * stands for any part of one name and ** for any depth. */
char *repository_pattern(const char *typed);
bool repository_matches(char *const *patterns, const char *name);
/* What to give git for a @url that has a name. A bare "github.com/acme/app" becomes HTTPS. */
char *repository_url(const char *url);

bool commit_is_valid(const char *id);
/* A branch, tag or commit that cannot be taken for an option or an expression. */
bool ref_is_valid(const char *ref);
/* "nfltr/AGENT" */
char *agent_branch(const char *agent_id);
