#include <inttypes.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "load.h"

void die(const char *why) {
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, why);
        _exit(EXIT_FAILURE);
}

void die_on_error(const Error *error, void *userdata) {
        if (error)
                die(error->message);
}

void load_credentials(const char *key_file, Credentials *ret) {
        _cleanup_buffer_ Buffer text = {};
        Error error;

        if (read_file(key_file, KEY_FILE_SIZE_MAX, &text) < 0)
                die("Cannot read the key file.");
        if (key_file_parse(buffer_bytes(&text), &ret->file, &error) < 0)
                die(error.message);
        hex_encode(KEY_BYTES(ret->file.key), stpcpy(ret->authorization, "Bearer "));
}

static int compare(const void *a, const void *b) {
        usec_t x = *(const usec_t *) a, y = *(const usec_t *) b;

        return (x > y) - (x < y);
}

void report_count(const char *what, size_t count, Buffer *latencies, usec_t started) {
        usec_t elapsed = clock_now(CLOCK_MONOTONIC) - started, cpu = clock_now(CLOCK_PROCESS_CPUTIME_ID);

        if (count == 0)
                die("Nothing was answered.");
        if (latencies->size == 0)
                buffer_append(latencies, BYTES(&(usec_t) { 0 }, sizeof(usec_t)));

        usec_t *sorted = (usec_t *) latencies->memory;
        size_t n = latencies->size / sizeof(usec_t);

        qsort(sorted, n, sizeof(usec_t), compare);
        printf("{\"%s\": %zu, \"seconds\": %f, \"cpu_seconds\": %f, \"p50_us\": %" PRIu64
               ", \"p99_us\": %" PRIu64 "}\n",
               what, count, (double) elapsed / USEC_PER_SEC, (double) cpu / USEC_PER_SEC, sorted[n / 2],
               sorted[n * 99 / 100]);
}

void report_latencies(const char *what, Buffer *latencies, usec_t started) {
        report_count(what, latencies->size / sizeof(usec_t), latencies, started);
}
