#pragma once

#include "base/findings.h"
#include "net/member.h"

/* Member1.CheckRelay. It dials afresh, since a session outlives the certificate that it began with. */
int relay_check_method(sd_bus_message *call, void *member, sd_bus_error *bus_error);
void relay_checks_cancel(Member *member);

/* Judges a certificate that machines verify with their CAs. */
void findings_add_certificate(Json *findings, X509 *certificate, const char *host);
