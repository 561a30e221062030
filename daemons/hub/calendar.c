#include <ctype.h>
#include <fcntl.h>

#include "base/parse.h"
#include "base/text.h"
#include "hub/calendar.h"

#define FIRST_YEAR 1970
#define SECONDS_PER_DAY 86400

static const struct {
        const char *name;
        int least, most;
} fields[_CALENDAR_FIELD_MAX] = {
        { "year", FIRST_YEAR, FIRST_YEAR + CALENDAR_YEARS - 1 },
        { "month", 1, 12 },
        { "day", 1, 31 },
        { "hour", 0, 23 },
        { "minute", 0, 59 },
        { "second", 0, 59 },
        { "weekday", 1, 7 },
};

static bool allows(const Calendar *c, CalendarField field, int value) {
        return value >= fields[field].least && value <= fields[field].most &&
               c->allows[field][value - fields[field].least];
}

static int parse_weekday(const char *text) {
        static const char *const names[] = { "monday", "tuesday",  "wednesday", "thursday",
                                             "friday", "saturday", "sunday" };

        for (int i = 0; i < 7; i++)
                if (strcaseeq(text, names[i]) || (strlen(text) == 3 && strncasecmp(text, names[i], 3) == 0))
                        return i + 1;
        return -EINVAL;
}

static int parse_value(CalendarField field, const char *text) {
        uint64_t value;

        if (field == CALENDAR_WEEKDAY)
                return parse_weekday(text);
        return parse_unsigned(text, fields[field].least, fields[field].most, &value) < 0 ? -EINVAL :
                                                                                           (int) value;
}

/* Ends @text at @separator, and returns what follows that, or NULL. */
static char *split_at(char *text, const char *separator) {
        char *found = strstr(text, separator);

        if (found)
                *found = '\0';
        return found ? found + strlen(separator) : NULL;
}

/* "*", "N" or "N..M", each perhaps with "/STEP" */
static bool parse_range(Calendar *c, CalendarField field, char *text) {
        const char *step_text = split_at(text, "/"), *last_text = split_at(text, "..") ?:
                                                                          field == CALENDAR_WEEKDAY ?
                                                                          split_at(text, "-") :
                                                                          NULL;
        bool is_any = streq(text, "*") && !last_text;
        int first = is_any ? fields[field].least : parse_value(field, text);
        int last = last_text           ? parse_value(field, last_text) :
                   is_any || step_text ? fields[field].most :
                                         first;
        uint64_t step = 1;

        if (first < 0 || last < first ||
            (step_text && parse_unsigned(step_text, 1, fields[field].most, &step) < 0))
                return false;

        for (int value = first; value <= last; value += (int) step)
                c->allows[field][value - fields[field].least] = true;
        return true;
}

static int parse_field(Calendar *c, CalendarField field, const char *text, Error *error) {
        _cleanup_free_ char *copy = xstrdup(text);

        for (char *rest = copy, *range; (range = strsep(&rest, ","));)
                if (parse_range(c, field, range))
                        continue;
                else if (field == CALENDAR_WEEKDAY)
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "\"%.40s\" is no weekday, such as Mon,Thu or Mon..Fri.", text);
                else
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "\"%.40s\" is no %s. Give *, or numbers from %d to %d as in N,M or "
                                         "N..M or N/STEP.",
                                         text, fields[field].name, fields[field].least, fields[field].most);
        return 0;
}

/* A date may leave out its year, and a time its seconds. */
static int parse_triple(Calendar *c, CalendarField first, const char *text, Error *error) {
        bool is_date = first == CALENDAR_YEAR;
        const char *separator = is_date ? "-" : ":", *second = strchr(text, *separator);
        bool is_whole = strchr(second + 1, *separator);
        _cleanup_free_ char *copy = xasprintf(is_whole ? "%s" : is_date ? "*-%s" : "%s:0", text);
        char *rest = copy;
        int r = 0;

        for (CalendarField field = first; field < first + 3 && r >= 0; field++)
                r = parse_field(c, field, field == first + 2 ? rest : strsep(&rest, separator), error);
        return r;
}

static bool zone_exists(const char *name) {
        _cleanup_free_ char *path = xasprintf("/usr/share/zoneinfo/%s", name);
        _cleanup_close_ int fd = strchr(name, '.') ? -1 : open(path, O_RDONLY | O_CLOEXEC);
        char magic[4];

        return fd >= 0 && read(fd, magic, sizeof(magic)) == sizeof(magic) && memcmp(magic, "TZif", 4) == 0;
}

static int parse_zone(Calendar *c, const char *name, Error *error) {
        if (!strcaseeq(name, "UTC") && (strlen(name) >= sizeof(c->zone) || !zone_exists(name)))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "\"%.70s\" is not a time zone on the hub's machine; `timedatectl list-timezones` "
                        "has them. "
                        "A calendar is [WEEKDAYS] [YEAR-MONTH-DAY] [HOUR:MINUTE] [ZONE], not a cron line.",
                        name);

        STRING_COPY(c->zone, strcaseeq(name, "UTC") ? "UTC" : name);
        return 0;
}

static char **split_words(const char *text) {
        static const char *const shorthands[][2] = {
                { "minutely", "*:*" }, { "hourly", "*:00" },    { "daily", "*-*-*" },
                { "weekly", "Mon" },   { "monthly", "*-*-01" }, { "yearly", "*-01-01" },
        };
        _cleanup_free_ char *copy = text_trimmed(text);

        /* The T of ISO 8601 */
        for (char *p = copy; *p; p++)
                if (p > copy && isdigit(p[-1]) && toupper(*p) == 'T' && isdigit(p[1]))
                        *p = ' ';

        char **words = strv_split(copy, " \t");
        for (size_t i = 0; i < ELEMENTSOF(shorthands) && words; i++)
                if (strcaseeq(words[0], shorthands[i][0]))
                        string_replace(&words[0], shorthands[i][1]);
        return words;
}

int calendar_parse(const char *text, Calendar *ret, Error *error) {
        _cleanup_strv_ char **words = split_words(text);
        const char *weekdays = "*", *date = "*-*-*", *time = "0:0";
        char **word = words;

        *ret = (Calendar) {};
        if (!words || !*words)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The calendar is empty. Try \"Mon..Fri 09:00 Europe/Berlin\".");

        if (isalpha(**word))
                weekdays = *word++;
        if (*word && !isalpha(**word) && !strchr(*word, ':') && strchr(*word, '-'))
                date = *word++;
        if (*word && strchr(*word, ':'))
                time = *word++;
        if (*word && parse_zone(ret, *word++, error) < 0)
                return -EINVAL;
        if (*word || (word == words + 1 && !isempty(ret->zone)))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "A calendar is [WEEKDAYS] [YEAR-MONTH-DAY] [HOUR:MINUTE] [ZONE], in that order.");

        if (parse_field(ret, CALENDAR_WEEKDAY, weekdays, error) < 0 ||
            parse_triple(ret, CALENDAR_YEAR, date, error) < 0)
                return -EINVAL;
        return parse_triple(ret, CALENDAR_HOUR, time, error);
}

/* A civil time is what a wall clock shows, counted as if that were UTC. Returns the first from @civil on, or
 * 0. */
static time_t next_civil(const Calendar *c, time_t civil) {
        for (struct tm tm; gmtime_r(&civil, &tm) && tm.tm_year + 1900 <= fields[CALENDAR_YEAR].most;) {
                time_t unit = 1;

                if (!allows(c, CALENDAR_YEAR, tm.tm_year + 1900) ||
                    !allows(c, CALENDAR_MONTH, tm.tm_mon + 1) || !allows(c, CALENDAR_DAY, tm.tm_mday) ||
                    !allows(c, CALENDAR_WEEKDAY, tm.tm_wday ?: 7))
                        unit = SECONDS_PER_DAY;
                else if (!allows(c, CALENDAR_HOUR, tm.tm_hour))
                        unit = 3600;
                else if (!allows(c, CALENDAR_MINUTE, tm.tm_min))
                        unit = 60;
                else if (allows(c, CALENDAR_SECOND, tm.tm_sec))
                        return civil;
                civil += unit - civil % unit;
        }
        return 0;
}

static time_t offset_at(time_t time) {
        struct tm tm;

        return localtime_r(&time, &tm) ? tm.tm_gmtoff : 0;
}

static time_t civil_to_time(time_t civil) {
        time_t by_old = civil - offset_at(civil - SECONDS_PER_DAY),
               by_new = civil - offset_at(civil + SECONDS_PER_DAY);

        return by_old + offset_at(by_old) != civil && by_new + offset_at(by_new) == civil ? by_new : by_old;
}

static time_t next_in_zone(const Calendar *c, time_t after) {
        time_t offset = offset_at(after), civil = next_civil(c, after + offset + 1);

        /* What comes every hour keeps its pace when the clocks change. */
        if (civil > 0 && !memchr(c->allows[CALENDAR_HOUR], false, 24) && civil - offset - after <= 3600) {
                time_t shown = civil - offset + offset_at(civil - offset);

                if (next_civil(c, shown) == shown)
                        return civil - offset;
        }

        while (civil > 0 && civil_to_time(civil) <= after)
                civil = next_civil(c, civil + 1);
        return civil > 0 ? civil_to_time(civil) : 0;
}

static void set_zone(const char *zone) {
        (void) (zone ? setenv("TZ", zone, true) : unsetenv("TZ"));
        tzset();
}

time_t calendar_next(const Calendar *c, time_t after) {
        _cleanup_free_ char *own = getenv("TZ") ? xstrdup(getenv("TZ")) : NULL;

        set_zone(isempty(c->zone) ? own : c->zone);
        time_t next = next_in_zone(c, after);
        set_zone(own);
        return next;
}
