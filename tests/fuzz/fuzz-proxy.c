#include "base/network.h"
#include "base/proxy.h"
#include "fuzz.h"
#include "net/proxy-answer.h"

void fuzz(Bytes input) {
        _cleanup_(proxy_done) Proxy proxy = {}, same = {};
        _cleanup_free_ char *text = fuzz_string(input);
        _cleanup_buffer_ Buffer certificates = {};

        int status = proxy_answer_status(input);
        assert(status <= 0 || (status >= 200 && status <= 999));

        assert(proxy_is_bypassed(text, "127.0.0.2", 1));
        (void) proxy_is_bypassed(text, "relay.example.org", 1);
        (void) proxy_is_bypassed(text, "fd00::1", 1);
        (void) copy_certificates(text, &certificates);

        if (proxy_parse(text, &proxy) >= 0 && proxy_parse(proxy.url, &same) >= 0)
                assert(streq(proxy.url, same.url) && !strpbrk(proxy.url, " \r\n"));
}

void fuzz_make_seeds(void) {
        fuzz_add_text("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\nVia: proxy\r\n\r\n");
        fuzz_add_text("http://me:p%40ss@[::1]:3128/");
        fuzz_add_text("*.example.org:1, fd00::/8,10.0.0.0/8");
        fuzz_add_text("-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----");
}
