#include <openssl/x509v3.h>

#include "net/certificate-check.h"

#define EXPIRY_WARNING_DAYS 14

void findings_add_certificate(Json *findings, X509 *certificate, const char *host) {
        static const char renew[] = "Renew the file that Certificate= names in relay.conf.";
        int days = 0, seconds = 0;

        (void) ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
        if (days < 0 || seconds < 0)
                findings_add(findings, "certificate", HEALTH_FAILED, renew, "It has expired.");
        else if (X509_check_ip_asc(certificate, host, 0) != 1 &&
                 X509_check_host(certificate, host, 0, 0, NULL) != 1)
                findings_add(findings, "certificate", HEALTH_FAILED,
                             "Get one for that name, or correct Address= in relay.conf.",
                             "It is not for %s.", host);
        else
                findings_add(findings, "certificate",
                             days < EXPIRY_WARNING_DAYS ? HEALTH_WARNING : HEALTH_OK, renew,
                             "It is for %s, and expires in %d days.", host, days);
}
