#include "base/network.h"
#include "base/proxy.h"
#include "net/proxy-answer.h"
#include "unit.h"

static void a_proxys_url_gets_its_defaults_and_its_password_is_decoded(void **state) {
        static const char *const bad[] = {
                "", "https://proxy", "proxy:99999", "me:a@b@proxy", "http://me:1/b@proxy", "me:1#b@proxy"
        };
        _cleanup_(proxy_done) Proxy plain = {}, full = {};

        assert_int_equal(proxy_parse("proxy", &plain), 0);
        assert_string_equal(plain.url, "http://proxy:80");
        assert_null(plain.credentials);

        assert_int_equal(proxy_parse("HTTP://me:a%40b@[fd00::1]:3128/", &full), 0);
        assert_string_equal(full.url, "http://me:a%40b@[fd00::1]:3128");
        assert_string_equal(full.host, "fd00::1");
        assert_string_equal(full.credentials, "me:a@b");

        for (size_t i = 0; i < ELEMENTSOF(bad); i++)
                assert_int_equal(proxy_parse(bad[i], &(Proxy) {}), -EINVAL);
}

static void no_proxy_covers_whole_labels_networks_and_loopback(void **state) {
        static const struct {
                const char *list, *host;
                bool is_bypassed;
        } cases[] = {
                { NULL, "LocalHost", true },
                { NULL, "127.1.2.3", true },
                { NULL, "::1", true },
                { NULL, "127.example.org", false },
                { "*", "a.org", true },
                { "b.org, A.org", "relay.a.org", true },
                { ".a.org", "a.org", true },
                { "*.a.org", "relay.a.org", true },
                { "a.org", "nota.org", false },
                { "a.org:443", "a.org", true },
                { "a.org:80", "a.org", false },
                { "10.0.0.0/9", "10.127.0.1", true },
                { "10.0.0.0/9", "10.128.0.1", false },
                { "0.1", "10.0.0.1", false },
                { "0.0.0.0/0", "fd00::1", false },
                { "fd00:0::1", "fd00::1", true },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++)
                if (proxy_is_bypassed(cases[i].list, cases[i].host, 443) != cases[i].is_bypassed)
                        fail_msg("%s and %s", strempty(cases[i].list), cases[i].host);
}

static void a_proxys_answer_counts_once_its_final_head_is_whole(void **state) {
        Bytes answer = bytes_from_string("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\nVia: a\r\n\r\n");

        for (size_t n = 0; n < answer.size; n++)
                assert_int_equal(proxy_answer_status(bytes_head(answer, n)), 0);
        assert_int_equal(proxy_answer_status(answer), 200);
        assert_int_equal(proxy_answer_status(bytes_from_string("SSH-2.0\r\n")), -EBADMSG);
}

#define PEM(kind, body) "-----BEGIN " kind "-----\n" body "\n-----END " kind "-----\n"

static void only_certificates_are_copied_and_each_once(void **state) {
        _cleanup_buffer_ Buffer out = {};

        assert_false(copy_certificates(PEM("PRIVATE KEY", "K"), &out));
        assert_true(copy_certificates(
                PEM("CERTIFICATE", "A") PEM("PRIVATE KEY", "K") PEM("CERTIFICATE", "B"), &out));
        assert_true(copy_certificates(PEM("CERTIFICATE", "A"), &out));
        assert_string_equal(buffer_string(&out), PEM("CERTIFICATE", "A") PEM("CERTIFICATE", "B"));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_proxys_url_gets_its_defaults_and_its_password_is_decoded),
                cmocka_unit_test(no_proxy_covers_whole_labels_networks_and_loopback),
                cmocka_unit_test(a_proxys_answer_counts_once_its_final_head_is_whole),
                cmocka_unit_test(only_certificates_are_copied_and_each_once),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
