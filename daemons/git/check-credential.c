/* For `nfltrctl doctor`: whether the model's API takes the agents' credential. */

#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/credential.h"
#include "base/fs.h"
#include "base/network.h"
#include "base/program.h"
#include "git/operations.h"

#define DEFAULT_API "https://api.anthropic.com"

static void configure(Buffer *config, const char *key, const char *prefix, const char *value) {
        buffer_printf(config, "%s = \"%s", key, prefix);
        for (const char *p = value; *p; p++)
                buffer_printf(config, strchr("\"\\", *p) ? "\\%c" : "%c", *p == '\n' ? ' ' : *p);
        buffer_printf(config, "\"\n");
}

/* Listing models is free. curl follows no redirect, so the credential goes to this address alone. */
static void describe_request(const Git__Request *request, char **environment, const char *api,
                             Buffer *config) {
        _cleanup_free_ char *url =
                xasprintf("%.*s/v1/models?limit=1", (int) strlen(api) - (api[strlen(api) - 1] == '/'), api);
        _cleanup_strv_ char **headers =
                strv_split(strempty(strv_lookup(environment, "ANTHROPIC_CUSTOM_HEADERS")), "\n");
        const char *authorities = strv_lookup(environment, "NODE_EXTRA_CA_CERTS");
        bool is_bearer;
        const char *credential = strempty(credential_choose(request->credential, environment, &is_bearer));

        buffer_printf(config, "silent\nshow-error\ngloboff\nproto = \"=http,https\"\noutput = /dev/null\n"
                              "max-time = 15\nwrite-out = \"%%{http_code}\"\n"
                              "header = \"anthropic-version: 2023-06-01\"\n");
        configure(config, "url", "", url);
        configure(config, "header", is_bearer ? "Authorization: Bearer " : "x-api-key: ", credential);
        if (is_bearer)
                configure(config, "header", "anthropic-beta: ", "oauth-2025-04-20");
        if (!isempty(authorities))
                configure(config, "cacert", "", authorities);
        STRV_FOREACH(header, headers)
                configure(config, "header", "", *header);
}

/* curl runs as the node, so of the agents' variables it gets only those that choose the route. */
static char **route_variables(char **environment) {
        char **kept = NULL;

        STRV_FOREACH(entry, environment) {
                _cleanup_free_ char *key = xstrndup(*entry, strcspn(*entry, "="));

                if (strcaseeq(key, "https_proxy") || strcaseeq(key, "http_proxy") ||
                    strcaseeq(key, "no_proxy") || streq(key, "SSL_CERT_FILE"))
                        strv_take(&kept, xasprintf("%s=%s", key, strv_lookup(environment, key)));
        }
        return kept ?: new0(char *, 1);
}

/* Returns the HTTP status. */
static int run_curl(Bytes config, char **environment, Error *error) {
        _cleanup_close_ int input = memfd_create("config", MFD_CLOEXEC),
                            output = memfd_create("status", MFD_CLOEXEC);
        _cleanup_strv_ char **route = route_variables(environment);
        Program curl = { (char *[]) { "curl", "--disable", "--config", "-", NULL }, route,
                         .fds = { input, output, output, FD_INHERIT }, .searches_path = true };
        char said[ERROR_SIZE_MAX / 2] = "";
        int r, status = -1;
        pid_t pid;

        if ((r = write_all(input, config)) < 0 || (r = errno_result(lseek(input, 0, SEEK_SET))) < 0 ||
            (r = program_spawn(&curl, &pid)) < 0)
                return error_set_errno(error, r,
                                       "It is not checked, since curl cannot be run: %m. Install curl.");

        (void) TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
        (void) !pread(output, said, sizeof(said) - 1, 0);
        said[strcspn(said, "\n")] = '\0';
        if (status != 0)
                return error_set(error, ERROR_STREAM_ERROR, "Cannot reach the model's API: %s.", said);
        return (int) strtol(said, NULL, 10);
}

int check_credential(const Git__Request *request, Error *error) {
        _cleanup_strv_ char **environment = NULL;
        _cleanup_buffer_ Buffer config = {};
        _cleanup_network_ NetworkConfig network = {};

        /* As an agent has them: network.conf, whose bundle is in our own environment, then
         * AgentEnvironment=. */
        if (network_config_load(&network, error) < 0)
                return -EINVAL;
        network_add_environment(&network, network.certificate_authorities ? getenv("SSL_CERT_FILE") : NULL,
                                &environment);
        for (size_t i = 0; i < request->n_environment; i++)
                strv_add(&environment, request->environment[i]);

        const char *api = strv_lookup(environment, "ANTHROPIC_BASE_URL");
        describe_request(request, environment, isempty(api) ? DEFAULT_API : api, &config);

        int status = run_curl(buffer_bytes(&config), environment, error);
        if (status < 0 || status == 200)
                return MIN(status, 0);
        if (status == 401)
                return error_set(error, ERROR_CREDENTIAL_REFUSED, "The model's API refuses it.");
        return error_set(error, ERROR_INTERNAL,
                         "It is not checked: the model's API answers a request for its models with HTTP %d. "
                         "Spawn an agent to find out.",
                         status);
}
