#include "fuzz.h"
#include "net/gateway.h"

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        const nghttp2_nv status = { (uint8_t *) ":status", (uint8_t *) "204", 7, 3 };

        if (frame->hd.type == NGHTTP2_HEADERS)
                (void) nghttp2_submit_response(session, frame->hd.stream_id, &status, 1, NULL);
        return 0;
}

/* The first byte is the size of the pieces. */
void fuzz(Bytes input) {
        nghttp2_session_callbacks *callbacks;
        _cleanup_buffer_ Buffer answer = {};
        nghttp2_session *server;

        if (input.size == 0 || nghttp2_session_callbacks_new(&callbacks) != 0)
                return;
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        if (nghttp2_session_server_new(&server, callbacks, NULL) != 0 ||
            nghttp2_submit_settings(server, 0, NULL, 0) != 0)
                abort();

        Gateway *gateway = gateway_new(server);
        for (size_t step = input.data[0] + 1, at = 1; at < input.size; at += step) {
                gateway_receive(gateway, bytes_head(bytes_skip(input, at), step));
                gateway_send(gateway, &answer, KIB);
        }

        /* Nothing, or exactly one answer. */
        const char *text = buffer_string(&answer), *end = strstr(text, "\r\n\r\n");
        assert(isempty(text) ||
               (startswith(text, "HTTP/1.1 ") && end && end[4] == '\0' && gateway_is_done(gateway)));

        gateway_free(gateway);
        nghttp2_session_del(server);
        nghttp2_session_callbacks_del(callbacks);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("\x03GET /healthz?a HTTP/1.1\r\nHost: relay\r\nEmpty:\r\nConnection: close\r\n\r\n");
        fuzz_add_text("zHEAD / HTTP/1.0\r\n\r\n");
        fuzz_add_text("zPOST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n");
}
