#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/findings.h"

void findings_add(Json *findings, const char *check, Health health, const char *remedy, const char *format,
                  ...) {
        static const char *const statuses[] = { "ok", "warning", "failed" };
        Json *finding = json_append(findings, json_new_object());
        char message[2 * ERROR_SIZE_MAX];
        va_list ap;

        va_start(ap, format);
        vsnprintf(message, sizeof(message), format, ap);
        va_end(ap);

        json_set_string(finding, "check", check);
        json_set_string(finding, "status", statuses[health]);
        json_set_string(finding, "message", message);
        json_set_string(finding, "remedy", health == HEALTH_OK ? NULL : remedy);
}

void findings_add_config(Json *findings, const char *daemon, const Error *error) {
        _cleanup_free_ char *remedy = xasprintf(
                "Mend it, and reload the %s. Until it restarts, it keeps the settings that it has.", daemon);

        findings_add(findings, "config", HEALTH_FAILED, remedy, "%s", error->message);
}
