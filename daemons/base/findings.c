#include <stdarg.h>
#include <stdio.h>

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
