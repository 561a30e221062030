/* nghttp2's callbacks. They only take notes, so that no handler runs inside nghttp2. */

#include "base/text.h"
#include "net/grpc-private.h"

/* Counted as HTTP/2 does: names, values and a fixed amount for each pair. */
#define HEADER_BLOCK_SIZE_MAX (16 * KIB)
#define HEADER_OVERHEAD 32
/* What one TLS record may unpack to. Calls hold that until they are announced. */
#define RECORD_HEADERS_SIZE_MAX MIB
/* We ignore priorities, but nghttp2 keeps a stream for each one that names a new id. */
#define PRIORITIES_MAX 100
#define FRAME_HEAD_SIZE 9

static Call *call_of(nghttp2_session *session, int32_t stream_id) {
        return nghttp2_session_get_stream_user_data(session, stream_id);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Connection *c = userdata;

        c->n_header_bytes = 0;
        if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
                Call *call = call_new(c);

                call->stream_id = frame->hd.stream_id;
                (void) nghttp2_session_set_stream_user_data(session, call->stream_id, call);
        }
        return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *userdata) {
        Call *call = call_of(session, frame->hd.stream_id);
        Connection *c = userdata;

        c->n_header_bytes += name_size + value_size + HEADER_OVERHEAD;
        c->n_record_header_bytes += name_size + value_size;
        if (c->n_header_bytes > HEADER_BLOCK_SIZE_MAX || c->n_record_header_bytes > RECORD_HEADERS_SIZE_MAX)
                return NGHTTP2_ERR_CALLBACK_FAILURE;
        if (!call || (c->is_server && frame->headers.cat != NGHTTP2_HCAT_REQUEST))
                return 0;

        if (c->is_server)
                fields_add(&call->fields, BYTES(name, name_size), BYTES(value, value_size));
        else
                for (Header h = 0; h < _HEADER_MAX; h++)
                        if (streq((const char *) name, call_header_names[h]))
                                free(EXCHANGE(call->headers[h], xstrndup((const char *) value, value_size)));
        return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Call *call = call_of(session, frame->hd.stream_id);
        Connection *c = userdata;

        if ((frame->hd.type == NGHTTP2_PRIORITY ||
             (frame->hd.type == NGHTTP2_HEADERS && frame->headers.pri_spec.stream_id != 0)) &&
            ++c->n_priorities > PRIORITIES_MAX)
                return NGHTTP2_ERR_CALLBACK_FAILURE;
        if (c->link)
                link_note_frame(c->link, frame);
        if (!call || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
                return 0;

        c->has_heard = true;
        if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
                call->is_new = true;
        if (c->link && call_has_http_error(call))
                (void) nghttp2_submit_rst_stream(session, 0, call->stream_id, NGHTTP2_CANCEL);
        else if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
                call->input_ended = call->has_input = true;
                /* The status ends a call, whether or not the client has more to say. */
                if (!c->is_server && !c->link && !call->output_ended)
                        (void) nghttp2_submit_rst_stream(session, 0, call->stream_id, NGHTTP2_NO_ERROR);
        }
        call_mark_ready(call);
        return 0;
}

void call_receive(Call *call, Bytes data) {
        call->connection->has_heard = true;
        buffer_append(&call->input, data);
        call->n_uncredited += data.size;
        call->has_input = true;
        call_mark_ready(call);
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t size, void *userdata) {
        Call *call = call_of(session, stream_id);

        /* Only stream credit is ever held back, so that a slow reader stalls nobody else. */
        (void) nghttp2_session_consume_connection(session, size);
        if (call && call_has_http_error(call))
                (void) nghttp2_submit_rst_stream(session, 0, stream_id, NGHTTP2_CANCEL);
        else if (call)
                call_receive(call, BYTES(data, size));
        return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        const Call *call = call_of(session, frame->hd.stream_id);
        Connection *c = userdata;

        /* nghttp2 sends one after a fault or too many resets, and it may then carry on reading. */
        c->has_sent_goaway |=
                frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR;
        /* Not for a plain request: curl would throw the answer away. The rest of its body is dropped
         * instead. */
        if (c->is_server && !c->link && !(call && call->is_plain) &&
            (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
            (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
            nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
                (void) nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_NO_ERROR);
        return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code, void *userdata) {
        Call *call = call_of(session, stream_id);

        if (call) {
                call->is_closed = true;
                call->close_code = code;
                call_mark_ready(call);
        }
        return 0;
}

/* Straight from the backlog, so that nghttp2's own buffer is never touched. */
static int on_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head, size_t size,
                        nghttp2_data_source *source, void *userdata) {
        Call *call = call_of(session, frame->hd.stream_id);
        Connection *c = userdata;

        buffer_append(&c->unsent, BYTES(head, FRAME_HEAD_SIZE));
        buffer_append(&c->unsent, bytes_head(buffer_bytes(&call->output), size));
        buffer_consume(&call->output, size);
        call->n_sent += size;
        call_mark_ready(call);
        return c->unsent.size < WRITE_BATCH_SIZE ? 0 : NGHTTP2_ERR_PAUSE;
}

const nghttp2_session_callbacks *call_callbacks(void) {
        static nghttp2_session_callbacks *callbacks;

        if (callbacks)
                return callbacks;

        must_succeed(nghttp2_session_callbacks_new(&callbacks) == 0);
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
        return callbacks;
}
