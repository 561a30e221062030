#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "base/fs.h"
#include "base/proto.h"
#include "launcher/process.h"
#include "launcher/request.h"
#include "launcher/view.h"

#define AGENT "a0123456789ab"
#define LAUNCH LAUNCHER__OPERATION__OPERATION_LAUNCH
#define REMOVE LAUNCHER__OPERATION__OPERATION_REMOVE

static const mode_t launch_fds[] = { S_IFREG, S_IFREG, S_IFIFO, S_IFREG };

static bool accepts(int operation, const char *agent_id, unsigned turn, const mode_t *fds, size_t n_fds) {
        Launcher__Request message = LAUNCHER__REQUEST__INIT;
        _cleanup_buffer_ Buffer wire = {};
        Request request;
        Error error;

        message.serial = 7;
        message.operation = operation;
        message.agent_id = (char *) agent_id;
        message.turn = turn;
        proto_pack(&wire, &message);

        int r = request_parse(buffer_bytes(&wire), fds, n_fds, &request, &error);
        /* A refusal must find its way back too. */
        assert_int_equal(request.serial, 7);
        return r >= 0;
}

static void test_a_launch_needs_a_turn_and_its_three_descriptors(void **state) {
        assert_true(accepts(LAUNCH, AGENT, 1, launch_fds, 3));
        assert_false(accepts(LAUNCH, AGENT, 0, launch_fds, 3));
        assert_false(accepts(LAUNCH, AGENT, 1, launch_fds, 2));
        assert_false(accepts(LAUNCH, AGENT, 1, launch_fds, 4));
        assert_false(accepts(LAUNCH, AGENT, 1, (mode_t[]) { S_IFDIR, S_IFREG, S_IFIFO }, 3));
        assert_false(accepts(REMOVE, AGENT, 1, launch_fds, 3));
}

static void test_a_request_cannot_name_a_path(void **state) {
        assert_true(accepts(REMOVE, AGENT, 0, NULL, 0));
        assert_false(accepts(REMOVE, "", 0, NULL, 0));
        assert_false(accepts(REMOVE, "../node", 0, NULL, 0));
        assert_false(accepts(REMOVE, AGENT "/..", 0, NULL, 0));
}

static void test_a_key_cannot_name_a_path(void **state) {
        static const char *const keys[] = { "0123456789abcdef0123456789abcdef",
                                            "../../../../../../../../../../..", "0123" };

        for (size_t i = 0; i < 2 * ELEMENTSOF(keys); i++) {
                Launcher__Request message = LAUNCHER__REQUEST__INIT;
                _cleanup_buffer_ Buffer wire = {};
                Request request;
                Error error;

                /* Only a cache is removed without an agent. */
                message.operation = REMOVE;
                message.agent_id = i % 2 ? AGENT : "";
                *(i % 2 ? &message.mirror : &message.cache) = (char *) keys[i / 2];
                proto_pack(&wire, &message);
                assert_int_equal(request_parse(buffer_bytes(&wire), NULL, 0, &request, &error) >= 0, i < 2);
        }
}

static void test_only_known_requests_are_accepted(void **state) {
        static const uint8_t huge[REQUEST_SIZE_MAX + 1];
        Request request;
        Error error;

        assert_false(accepts(99, AGENT, 1, NULL, 0));
        assert_true(request_parse(BYTES_OF(huge), NULL, 0, &request, &error) < 0);
        assert_true(request_parse(BYTES("\xff", 1), NULL, 0, &request, &error) < 0);

        assert_int_equal(request_parse(BYTES("", 0), NULL, 0, &request, &error), 0);
        assert_int_equal(request.operation, LAUNCHER__OPERATION__OPERATION_PROBE);
}

static void test_the_deepest_entry_decides_what_is_shown(void **state) {
        _cleanup_(view_done) View view = {};

        view_add(&view, VIEW_HIDDEN, "/etc/nfltr", NULL);
        view_add(&view, VIEW_READ_ONLY, "/etc", NULL);

        assert_string_equal(view.entries[0].path, "/etc");
        assert_true(view_shows(&view, "/etc/nfltr-other"));
        assert_false(view_shows(&view, "/etc/nfltr/node.conf"));
        assert_false(view_shows(&view, "/etcetera"));
}

static void test_the_operator_cannot_expose_nfltr_or_cover_the_sandbox(void **state) {
        static const char *const refused[] = {
                "/", "/home", "/run", "/proc/1", "/workspace/x", "/srv/n/key"
        };
        static const char *const allowed[] = { "/srv", "/home/me", "/run/cache", "/dev/kvm", "/workspaces" };
        char *secrets[] = { "/srv/n", NULL };
        Error error;

        for (size_t i = 0; i < ELEMENTSOF(refused); i++)
                assert_true(view_check_path(refused[i], secrets, &error) < 0);
        for (size_t i = 0; i < ELEMENTSOF(allowed); i++)
                assert_int_equal(view_check_path(allowed[i], secrets, &error), 0);
}

static void test_a_process_name_cannot_forge_its_status(void **state) {
        ProcessStatus status;

        assert_int_equal(process_status_parse(
                                 "9 (a) S 1 (b) S 42 9 9 0 -1 64 1 0 0 0 0 0 0 0 20 0 1 0 12345 8", &status),
                         0);
        assert_int_equal(status.parent, 42);
        assert_int_equal(status.start_time, 12345);
        assert_true(process_status_parse("9 (a) S 42", &status) < 0);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_a_launch_needs_a_turn_and_its_three_descriptors),
                cmocka_unit_test(test_a_request_cannot_name_a_path),
                cmocka_unit_test(test_a_key_cannot_name_a_path),
                cmocka_unit_test(test_only_known_requests_are_accepted),
                cmocka_unit_test(test_the_deepest_entry_decides_what_is_shown),
                cmocka_unit_test(test_the_operator_cannot_expose_nfltr_or_cover_the_sandbox),
                cmocka_unit_test(test_a_process_name_cannot_forge_its_status),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
