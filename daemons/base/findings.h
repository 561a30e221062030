#pragma once

#include "base/json.h"

/* What `nfltrctl doctor` reports: an array of {check, status, message, remedy}. */
typedef enum Health {
        HEALTH_OK,
        /* It works but will not for long, or it could not be checked. */
        HEALTH_WARNING,
        HEALTH_FAILED,
} Health;

/* @remedy is NULL if all is well, or if the message ends with it. */
void findings_add(Json *findings, const char *check, Health health, const char *remedy, const char *format,
                  ...) _printf_(5, 6);
/* For files that the next reload would refuse. */
void findings_add_config(Json *findings, const char *daemon, const Error *error);
