/* Apart from network.conf, so that nfltrctl starts without the INI libraries. */

#include "base/fs.h"
#include "base/network.h"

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
