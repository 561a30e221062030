#include "base/network.h"
#include "base/config.h"
#include "base/fs.h"
#include "base/proxy.h"

static const char *config_directory;
static bool follows_environment;

static const char *parse_proxy(const char *value, void *field) {
        _cleanup_(proxy_done) Proxy proxy = {};

        if (isempty(value) || proxy_parse(value, &proxy) >= 0) {
                free(EXCHANGE(*(char **) field, TAKE_PTR(proxy.url)));
                return NULL;
        }
        return PROXY_RULE;
}

static const Setting settings[] = {
        { "Proxy", parse_proxy, offsetof(NetworkConfig, proxy) },
        { "NoProxy", setting_parse_string, offsetof(NetworkConfig, no_proxy) },
        { "CertificateAuthorities", setting_parse_path, offsetof(NetworkConfig, certificate_authorities) },
        {},
};

void network_set_directory(const char *directory) {
        config_directory = directory;
}

const char *network_directory(void) {
        return config_directory;
}

void network_follow_environment(void) {
        follows_environment = true;
}

static int load_environment(NetworkConfig *config, Error *error) {
        const char *proxy = first_set("https_proxy", "HTTPS_PROXY"),
                   *exceptions = first_set("no_proxy", "NO_PROXY");

        if (proxy && parse_proxy(getenv(proxy), &config->proxy))
                return error_set(error, ERROR_INVALID_ARGUMENT, "%s must be %s. Correct or unset it.", proxy,
                                 PROXY_RULE);
        if (exceptions)
                config->no_proxy = xstrdup(getenv(exceptions));
        return 0;
}

int network_config_load(NetworkConfig *config, Error *error) {
        if (!config_directory)
                return follows_environment ? load_environment(config, error) : 0;
        return config_load(&(Layout) { .config = (char *) config_directory }, "network", settings, config,
                           error);
}

void network_config_done(NetworkConfig *config) {
        free(config->proxy);
        free(config->no_proxy);
        free(config->certificate_authorities);
}

static void add_variables(char ***environment, const char *names, const char *value) {
        _cleanup_strv_ char **list = value ? strv_split(names, " ") : NULL;

        STRV_FOREACH(name, list)
                strv_take(environment, xasprintf("%s=%s", *name, value));
}

void network_add_environment(const NetworkConfig *config, const char *bundle_path, char ***environment) {
        _cleanup_strv_ char **exceptions = strv_split(strempty(config->no_proxy), NO_PROXY_SEPARATORS);

        strv_add(&exceptions, LOOPBACK_HOSTS);

        /* Programs honour a star only if it stands alone. */
        _cleanup_free_ char *joined =
                strv_contains(exceptions, "*") ? xstrdup("*") : strv_join(exceptions, ",");

        add_variables(environment, "HTTPS_PROXY https_proxy HTTP_PROXY http_proxy", config->proxy);
        add_variables(environment, "NO_PROXY no_proxy", config->proxy ? joined : NULL);
        add_variables(environment,
                      "SSL_CERT_FILE GIT_SSL_CAINFO CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE",
                      bundle_path);
}
