/* A monitor's output. */

#include "agent/lines.h"
#include "fuzz.h"

static uint64_t count_newlines(Bytes text) {
        uint64_t n = 0;

        for (size_t i = 0; i < text.size; i++)
                n += text.data[i] == '\n';
        return n;
}

/* Several times over, so that lines get long and batches full. */
void fuzz(Bytes input) {
        _cleanup_(lines_done) Lines lines = {};

        for (unsigned i = 0; i < 20; i++)
                for (Bytes rest = input; rest.size > 0; lines_clear(&lines)) {
                        rest = lines_feed(&lines, rest);
                        assert(lines.n_batched == count_newlines(buffer_bytes(&lines.batch)));
                        assert(lines.n_batched <= LINES_PER_EVENT_MAX &&
                               lines.batch.size <= OUTPUT_SIZE_MAX);
                }

        assert(lines.count == 20 * count_newlines(input));
        lines_end(&lines);
        assert(lines.batch.size <= CUT_LINE_SIZE_MAX);
}

void fuzz_make_seeds(void) {
        _cleanup_free_ char *endless = xasprintf("%300s€", "");

        fuzz_add_text("one\r\n\ntwo");
        fuzz_add_text(endless);
}
