/* node.conf as people save it. */

#include "base/config.h"
#include "base/fs.h"
#include "base/node-config.h"
#include "unit.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static Layout layout;
static NodeConfig config;
static Error error;

static int set_up(void **state) {
        layout.config = must(mkdtemp(xstrdup("/tmp/nfltr-test-XXXXXX")));
        _cleanup_free_ char *drop_ins = xasprintf("%s/node.conf.d", layout.config);

        return make_directory(drop_ins, 0700);
}

static int tear_down(void **state) {
        int r = remove_tree(layout.config);

        layout_done(&layout);
        node_config_done(&config);
        return r;
}

static void save(const char *name, const char *text) {
        _cleanup_free_ char *path = xasprintf("%s/%s", layout.config, name);

        assert_true(write_file(path, bytes_from_string(text), 0600) >= 0);
}

static int try_load(const char *text) {
        if (text)
                save("node.conf", text);
        node_config_done(&config);
        return config_load(&layout, "node", node_settings, &config, &error);
}

static void load(const char *text) {
        if (try_load(text) < 0)
                fail_msg("%s", error.message);
}

static void assert_refused(const char *text, const char *message) {
        assert_true(try_load(text) < 0);
        assert_contains(error.message, message);
}

static void assert_environment(const char *expected) {
        _cleanup_free_ char *joined = strv_join(config.agent_environment, " ");

        assert_string_equal(joined, expected);
}

static void a_missing_or_empty_file_is_fine(void **state) {
        load(NULL);
        load("");
        load("\xef\xbb\xbf");
        load("# only a comment");
        assert_int_equal(config.max_agents, 0);
}

static void any_editors_habits_are_fine(void **state) {
        static const char *const files[] = {
                "MaxAgents=3\nName=box",
                "\xef\xbb\xbf[Node]\r\nMaxAgents=3\r\n\r\nName=box\r\n",
                "\xef\xbb\xbfmaxagents=3\nNAME=Box\n# the end",
                "# why\n; why\n  MaxAgents = 3 \t\n \n\tName\t=\tbox\n",
                "MaxAgents=3\n[node]\n[ NODE ] \nName=box\n",
        };

        for (size_t i = 0; i < ELEMENTSOF(files); i++) {
                load(files[i]);
                assert_int_equal(config.max_agents, 3);
                assert_string_equal(strempty(config.name), "box");
        }
}

static void a_value_is_taken_literally(void **state) {
        load("MachineDescription=\"a\" = b # c ; /* é */ \\\nName=box\n");
        assert_string_equal(config.description, "\"a\" = b # c ; /* é */ \\");
}

static void repeated_keys_apply_in_order(void **state) {
        load("MaxAgents=1\nAgentEnvironment=A=1\nAgentEnvironment=\nmaxagents=2\nagentenvironment=B=2\n"
             "[Node]\nAgentEnvironment=C=3\n");
        assert_int_equal(config.max_agents, 2);
        assert_environment("B=2 C=3");
}

static void drop_ins_apply_in_the_order_of_their_names(void **state) {
        save("node.conf.d/20-b.conf", "AgentEnvironment=B=1");
        save("node.conf.d/10-a.conf", "AgentEnvironment=A=1");
        save("node.conf.d/10-a.conf~", "junk");
        save("node.conf.d/.#10-a.conf", "junk");
        load("AgentEnvironment=MAIN=1");
        assert_environment("MAIN=1 A=1 B=1");

        save("node.conf.d/15.conf", "\nMaxAgents=0");
        assert_refused(NULL, "node.conf.d/15.conf:2: MaxAgents=");
}

static void a_long_line_is_kept_whole(void **state) {
        _cleanup_free_ char *variable = xasprintf("A=%060000d", 1),
                            *text = xasprintf("AgentEnvironment=%s\n", variable);

        load(text);
        assert_environment(variable);
}

static void a_line_that_is_too_long_is_never_cut_silently(void **state) {
        _cleanup_free_ char *variable = xasprintf("A=%0100000d", 1),
                            *text = xasprintf("AgentEnvironment=%s\n", variable);

        if (try_load(text) < 0)
                assert_contains(error.message, "node.conf:1:");
        else
                assert_int_equal(strlen(config.agent_environment[0]), strlen(variable));
}

static void an_error_names_its_line(void **state) {
        assert_refused("MaxAgent=3", "node.conf:1: there is no setting MaxAgent=");
        assert_refused("\xef\xbb\xbf# one\r\n\r\n[Node]\r\n# four\r\nMaxAgents=many\r\n",
                       "node.conf:5: MaxAgents=");
        assert_refused("MaxAgents=1\nMaxAgents=0\nMaxAgents=2\n", "node.conf:2: MaxAgents=");
        assert_refused("Name=box\n\nAllowAllTools\n", "node.conf:3: expected Key=Value");
        assert_refused("Name=box\n[Node\n", "node.conf:2: expected Key=Value");
        assert_refused("[Hub]\nName=box\n", "unknown heading [Hub]");
        assert_refused("\xff\xfeN", "is not UTF-8");
}

static void an_error_does_not_repeat_a_secret(void **state) {
        assert_refused("AgentEnvironment=hunter2", "node.conf:1:");
        assert_null(strstr(error.message, "hunter2"));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_missing_or_empty_file_is_fine),
                TEST(any_editors_habits_are_fine),
                TEST(a_value_is_taken_literally),
                TEST(repeated_keys_apply_in_order),
                TEST(drop_ins_apply_in_the_order_of_their_names),
                TEST(a_long_line_is_kept_whole),
                TEST(a_line_that_is_too_long_is_never_cut_silently),
                TEST(an_error_names_its_line),
                TEST(an_error_does_not_repeat_a_secret),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
