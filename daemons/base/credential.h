#pragma once

#include "base/macro.h"

/* A table of them, in Claude Code's own order of preference, ends with an empty entry. */
typedef struct CredentialSource {
        const char *variable;
        bool is_bearer;
} CredentialSource;

extern const CredentialSource credential_sources[];

/* The one that agents use: @login, else one from their @environment, else NULL. */
const char *credential_choose(const char *login, char *const *environment, bool *ret_is_bearer);
/* Whether @environment has Claude Code use a cloud provider's credentials instead. */
bool credential_is_providers(char *const *environment);
/* Whether @entry, one KEY=VALUE of @environment, may be part of the way to the model. */
bool credential_may_be_in(const char *entry, char *const *environment);
