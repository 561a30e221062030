/* Repositories' names, and the operator's patterns for them. */

#include "base/repository.h"
#include "unit.h"

#define FOR_EACH(item, ...) \
        for (const char *const *item = (const char *const[]) { __VA_ARGS__, NULL }; *(item); (item)++)

static bool allows(const char *typed, const char *url) {
        _cleanup_free_ char *pattern = repository_pattern(typed), *name = repository_name(url);

        assert_non_null(pattern);
        return name && repository_matches((char *[]) { pattern, NULL }, name);
}

static void assert_gives(char *(*function)(const char *), const char *typed, const char *expected) {
        _cleanup_free_ char *result = function(typed);

        assert_string_equal(result ?: "refused", expected);
}

static void every_spelling_of_a_remote_has_one_name_and_matches(void **state) {
        FOR_EACH(url, "github.com/acme/app", "https://github.com/acme/app",
                 "https://github.com/acme/app.git/", "HTTPS://GitHub.com:443/acme//app.git",
                 "http://github.com:80/acme/app", "git://github.com/acme/app", "git@github.com:acme/app.git",
                 "github.com:/acme/app", "ssh://git@github.com:22/acme/app.git",
                 "https://ada@github.com/acme/app", " github.com/acme/app\n") {
                assert_gives(repository_name, *url, "github.com/acme/app");
                FOR_EACH(pattern, "github.com/acme/*", "https://github.com/Acme/app.git",
                         "git@github.com:acme/*", "github.com/**", "*.com/*/a*", "*")
                assert_true(allows(*pattern, *url));
        }
}

static void ports_and_files_are_part_of_the_name(void **state) {
        assert_gives(repository_name, "https://host:8443/app.git", "host:8443/app");
        assert_gives(repository_name, "file:///srv/git/app.git", "/srv/git/app");
        assert_true(allows("host:8443/*", "https://host:8443/app"));
        assert_false(allows("host/*", "https://host:8443/app"));
        assert_false(allows("host:8443/*", "host:8443/app"));
        assert_true(allows("/srv/git/*", "file:///srv/git/app.git"));
        assert_true(allows("file:///srv/**", "file:///srv/git/app.git"));
        assert_false(allows("/srv/git/app", "file:///srv/git/App"));
        assert_false(allows("*", "file:///srv/git/app"));
}

static void no_trick_spelling_escapes_a_pattern(void **state) {
        FOR_EACH(url, "https://github.com/acme/../other/app", "https://github.com/acme/%2e%2e/other",
                 "https://github.com/acme/...git", "https://github.com/acme/..\\other",
                 "https://github.com/acme-other/app", "https://github.com/acme",
                 "https://github.com.example.org/acme/app", "https://example.org/github.com/acme/app",
                 "https://github.com@example.org/acme/app", "https://example.org#@github.com/acme/app",
                 "https://example.org?@github.com/acme/app", "https://example.org\\@github.com/acme/app",
                 "https://ada:secret@github.com/acme/app", "https://github.com/acme/app?x=y",
                 "https://github.com/acme/a\nb", "https://github.com:8443/acme/app",
                 "example.org:x@github.com/acme/app", "a@b@github.com:acme/app",
                 "-oProxyCommand@github.com:acme/app", "ssh://-x@github.com/acme/app",
                 "github.com::acme/app", "github.com://acme/app", "ext::github.com/acme/app",
                 "file://github.com/acme/app", "file:///github.com/acme/app", "/github.com/acme/app",
                 "./github.com/acme/app", "github.com/acme/*", "")
        if (allows("github.com/acme/**", *url))
                fail_msg("%s is allowed", *url);
}

static void one_star_stays_within_one_name(void **state) {
        assert_false(allows("host/acme/*", "host/acme/group/app"));
        assert_true(allows("host/acme/**", "host/acme/group/app"));
        assert_false(allows("*.acme.org/**", "example.org/x.acme.org/app"));
        assert_false(allows("host/*/app/**", "host/a/b/app/c"));
}

static void git_is_never_given_a_path_or_a_helpers_name(void **state) {
        assert_gives(repository_url, "github.com/acme/app", "https://github.com/acme/app");
        assert_gives(repository_url, "HTTPS://host/App", "https://host/App");
        assert_gives(repository_url, "git@host:app", "git@host:app");
}

static void a_ref_is_never_an_option_or_an_expression(void **state) {
        FOR_EACH(ref, "main", "topic/x", "v1.0", "refs/pull/1/head", "1a2b3c4")
        assert_true(ref_is_valid(*ref));
        FOR_EACH(ref, "", "--all", "+main", "a:b", "main~1", "main^", "a..b", "main@{1}", "a b", "a*", "a\n")
        assert_false(ref_is_valid(*ref));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_spelling_of_a_remote_has_one_name_and_matches),
                cmocka_unit_test(ports_and_files_are_part_of_the_name),
                cmocka_unit_test(no_trick_spelling_escapes_a_pattern),
                cmocka_unit_test(one_star_stays_within_one_name),
                cmocka_unit_test(git_is_never_given_a_path_or_a_helpers_name),
                cmocka_unit_test(a_ref_is_never_an_option_or_an_expression),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
