#include "fuzz.h"
#include "hub/calendar.h"

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        /* The clocks of Europe go back a few hours later. */
        time_t time = 1919282400;
        Calendar calendar;
        Error error;

        if (calendar_parse(text, &calendar, &error) < 0)
                return;

        for (int i = 0; i < 4 && time > 0; i++) {
                time_t before = EXCHANGE(time, calendar_next(&calendar, time));

                assert(time == 0 || time > before);
        }
}

void fuzz_make_seeds(void) {
        fuzz_add_text("Mon..Fri,Sun 2030..2040/2-1,10-* 2/3:0..30/15:7 Europe/Berlin");
        fuzz_add_text("2030-10-27T02:30 UTC");
        fuzz_add_text("hourly");
}
