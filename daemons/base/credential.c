#include "base/credential.h"
#include "base/alloc.h"

const CredentialSource credential_sources[] = {
        { "ANTHROPIC_AUTH_TOKEN", true },
        { "ANTHROPIC_API_KEY", false },
        { "CLAUDE_CODE_OAUTH_TOKEN", true },
        {},
};

const char *credential_choose(const char *login, char *const *environment, bool *ret_is_bearer) {
        *ret_is_bearer = startswith(strempty(login), "sk-ant-oat");
        if (!isempty(login))
                return login;

        for (const CredentialSource *s = credential_sources; s->variable; s++)
                if (!isempty(strv_lookup(environment, s->variable))) {
                        *ret_is_bearer = s->is_bearer;
                        return strv_lookup(environment, s->variable);
                }
        return NULL;
}

bool credential_is_providers(char *const *environment) {
        return !isempty(strv_lookup(environment, "CLAUDE_CODE_USE_BEDROCK")) ||
               !isempty(strv_lookup(environment, "CLAUDE_CODE_USE_VERTEX")) ||
               !isempty(strv_lookup(environment, "CLAUDE_CODE_USE_FOUNDRY"));
}

bool credential_may_be_in(const char *entry, char *const *environment) {
        return startswith(entry, "ANTHROPIC_") || startswith(entry, "CLAUDE_") ||
               startswith(entry, "AWS_BEARER_TOKEN_BEDROCK=") ||
               (credential_is_providers(environment) &&
                (startswith(entry, "AWS_") || startswith(entry, "GOOGLE_") || startswith(entry, "AZURE_")));
}
