#include "fuzz.h"
#include "node-rig.h"
#include "node/spool-reader.h"

static void read_spool(Bytes spool, uint64_t after_event) {
        SpoolReader reader = { .until_line = 3 };

        for (int n = 1; n > 0;) {
                _cleanup_(spool_batch_done) SpoolBatch batch = {};

                n = spool_read(&reader, bytes_skip(spool, reader.offset), after_event, &batch);
                for (size_t i = 0; i < batch.n; i++) {
                        after_event++;
                        assert(batch.events[i]->number == after_event);
                }
        }
}

void fuzz(Bytes input) {
        _cleanup_buffer_ Buffer frames = {};
        void *message;

        read_spool(input, 0);
        read_spool(input, 2);

        buffer_append(&frames, input);
        while (frame_take(&frames, EVENT_SIZE_MAX, &worker__command__descriptor, &message) > 0)
                proto_free(message);
}

void fuzz_make_seeds(void) {
        FakeWorker worker = { .is_alive = true };

        fake_worker_say(&worker, "one");
        fake_worker_print(&worker, "two\n");
        fake_worker_finish(&worker);
        fuzz_add_seed(buffer_bytes(&worker.spool));
        buffer_done(&worker.spool);
}
