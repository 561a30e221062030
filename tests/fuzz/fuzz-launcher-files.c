/* The files that the launcher reads: the first line of claude, and the record of a turn. */

#include "fuzz.h"
#include "launcher/claude.h"
#include "launcher/process.h"

static void read_shebang(Bytes input) {
        _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fuzz_file(input));
        Sandbox sandbox = { .config = &(NodeConfig) {} };
        bool is_script = claude_is_script(path);
        Error error;

        assert(!is_script || memcmp(input.data, "#!", 2) == 0);
        assert(claude_check(&sandbox, "claude", path, &error) >= 0 ||
               (is_script && error.code == ERROR_UNSATISFIABLE));
}

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        unsigned number;
        pid_t pid;
        int signal;

        read_shebang(input);
        assert(turn_record_parse(text, &number, &pid, &signal) < 0 || (pid >= 0 && signal >= 0));
}

void fuzz_make_seeds(void) {
        fuzz_add_text("#!/usr/bin/env node\n");
        fuzz_add_text("#! /bin/sh\t-e\n");
        fuzz_add_text("#! \n");
        fuzz_add_text("1 2147483647 9 99 0123456789abcdef0123456789abcdef");
        fuzz_add_text("1 2147483648 9");
}
