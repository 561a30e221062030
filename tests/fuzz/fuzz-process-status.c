#include "fuzz.h"
#include "launcher/process.h"

#define AFTER_NAME ") S 7 1 1 0 -1 4194560 1 2 3 4 5 6 7 8 20 0 1 0 99 1000 10\n"

/* The input is tried as /proc/PID/stat, and as the name in it, which the process chooses. */
void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input), *named = xasprintf("1 (%s" AFTER_NAME, text);
        ProcessStatus status;

        assert(process_status_parse(text, &status) < 0 || status.parent >= 0);
        assert(process_status_parse(named, &status) >= 0 && status.parent == 7 && status.start_time == 99);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("1 (sh" AFTER_NAME);
}
