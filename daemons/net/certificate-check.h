#pragma once

#include <openssl/x509.h>

#include "base/findings.h"

/* Judges a certificate that machines verify with their CAs. */
void findings_add_certificate(Json *findings, X509 *certificate, const char *host);
