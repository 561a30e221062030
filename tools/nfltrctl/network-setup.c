#include "nfltrctl/network-setup.h"
#include "base/fs.h"
#include "base/network.h"
#include "base/proxy.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/config-edit.h"

static int adopt_proxy(ConfigFile *file, const char *variable, Error *error) {
        const char *exceptions = first_set("no_proxy", "NO_PROXY");
        _cleanup_strv_ char **entries =
                strv_split(exceptions ? getenv(exceptions) : "", NO_PROXY_SEPARATORS "\r\n");
        _cleanup_free_ char *list = strv_join(entries, ",");
        _cleanup_(proxy_done) Proxy proxy = {};

        if (proxy_parse(getenv(variable), &proxy) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "%s must be %s. Correct or unset it.",
                                 variable, PROXY_RULE);

        config_file_set(file, "Proxy", proxy.url);
        if (exceptions)
                config_file_set(file, "NoProxy", list);
        return 0;
}

/* A copy, since the daemons cannot look into homes. Returns whether there was anything to copy. */
static int adopt_authorities(ConfigFile *file, Error *error) {
        static char *const variables[] = { "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", NULL };
        _cleanup_free_ char *copy = xasprintf("%s/certificate-authorities.pem", file->directory);
        _cleanup_buffer_ Buffer certificates = {};
        int r;

        /* A copy of the system's would stay trusted after the system has dropped it. */
        read_system_certificates(&certificates);
        size_t system_size = certificates.size;

        STRV_FOREACH(variable, variables) {
                _cleanup_buffer_ Buffer content = {};
                const char *path = getenv(*variable);

                if (isempty(path))
                        continue;
                if ((r = read_file(path, CA_FILE_SIZE_MAX, &content)) < 0)
                        return negative(error_set_full(error, ERROR_INVALID_ARGUMENT, r,
                                                       "Cannot read %s: %m. Correct or unset %s.", path,
                                                       *variable));
                if (!copy_certificates(buffer_string(&content), &certificates))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "%s holds no certificate in PEM. Correct or unset %s.", path,
                                         *variable);
        }

        buffer_consume(&certificates, system_size);
        if (certificates.size == 0)
                return 0;

        if ((r = make_directory(file->directory, file->scope == SCOPE_SYSTEM ? 0755 : 0700)) < 0 ||
            (r = write_file(copy, buffer_bytes(&certificates), 0644)) < 0)
                return error_set_errno(error, r, "Cannot write %s: %m", copy);

        config_file_set(file, "CertificateAuthorities", copy);
        return 1;
}

int network_adopt(const Layout *layout, Error *error) {
        const char *proxy = first_set("https_proxy", "HTTPS_PROXY");
        _cleanup_(config_file_done) ConfigFile file = {};
        int r;

        if (!proxy && !first_set("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"))
                return 0;

        if ((r = config_file_open(&file, layout, "network", error)) < 0 ||
            (proxy && (r = adopt_proxy(&file, proxy, error)) < 0) ||
            (r = adopt_authorities(&file, error)) < 0 ||
            ((r > 0 || proxy) && (r = config_file_save(&file, error)) < 0))
                return r;

        if (r > 0)
                print_note("Saved this shell's %s in %s.", proxy ? "proxy and CA settings" : "CAs",
                           file.path);
        return 0;
}
