#pragma once

#include <time.h>

#include "base/error.h"

/* A calendar event in the syntax of systemd.time(7), without "~" and fractions of seconds. */

#define CALENDAR_YEARS 230

typedef enum CalendarField {
        CALENDAR_YEAR,
        CALENDAR_MONTH,
        CALENDAR_DAY,
        CALENDAR_HOUR,
        CALENDAR_MINUTE,
        CALENDAR_SECOND,
        CALENDAR_WEEKDAY,
        _CALENDAR_FIELD_MAX,
} CalendarField;

typedef struct Calendar {
        /* Indexed from the field's least value. */
        bool allows[_CALENDAR_FIELD_MAX][CALENDAR_YEARS];
        /* Empty for the machine's own. */
        char zone[64];
} Calendar;

int calendar_parse(const char *text, Calendar *ret, Error *error);
/* The first time after @after, or 0 if there is none. A time of day that the clocks skip comes just as much
 * later, and one that they repeat comes only the first time, unless every hour is allowed.
 * It changes TZ for a moment, so a program with threads sets that variable before it starts them. */
time_t calendar_next(const Calendar *calendar, time_t after);
