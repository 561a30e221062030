#include "base/network.h"
#include "base/config.h"
#include "base/fs.h"
#include "base/proxy.h"

static const char *config_directory;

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

int network_config_load(NetworkConfig *config, Error *error) {
        if (!config_directory)
                return 0;
        return config_load(&(Layout){ .config = (char *) config_directory }, "network", settings, config,
                           error);
}

void network_config_done(NetworkConfig *config) {
        free(config->proxy);
        free(config->no_proxy);
        free(config->certificate_authorities);
}

void read_system_certificates(Buffer *out) {
        static char *const system_bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
                                                "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", NULL };

        STRV_FOREACH(path, system_bundles)
                if (out->size == 0 && read_file(*path, CA_FILE_SIZE_MAX, out) >= 0)
                        buffer_printf(out, "\n");
}

int network_read_ca_bundle(const NetworkConfig *config, Buffer *out, Error *error) {
        _cleanup_buffer_ Buffer own = {};

        if (!config->certificate_authorities)
                return 0;

        int r = read_file(config->certificate_authorities, CA_FILE_SIZE_MAX, &own);
        if (r < 0)
                return error_set_errno(
                        error, r, "Cannot read %s: %m. Correct CertificateAuthorities= in network.conf.",
                        config->certificate_authorities);

        read_system_certificates(out);
        if (!copy_certificates(buffer_string(&own), out))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s holds no certificate in PEM. Correct CertificateAuthorities= in network.conf.",
                        config->certificate_authorities);
        return 0;
}

bool copy_certificates(const char *pem, Buffer *out) {
        static const char first[] = "-----BEGIN CERTIFICATE-----", last[] = "-----END CERTIFICATE-----";
        bool has_any = false;

        for (const char *end; (pem = strstr(pem, first)) && (end = strstr(pem, last)); pem = end) {
                has_any = true;
                if (!memmem(buffer_bytes(out).data, out->size, pem, end - pem))
                        buffer_printf(out, "%.*s%s\n", (int) (end - pem), pem, last);
        }
        return has_any;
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
