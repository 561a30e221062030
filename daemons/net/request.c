#include "net/request.h"

#define RESPONSE_SIZE_MAX (256 * KIB)

struct Request {
        Call *call;
        const ProtobufCMessageDescriptor *response_type;
        void *response;
        ResponseHandler handler;
        void *userdata;
};

static const Error malformed = { ERROR_STREAM_ERROR, "The relay's answer is malformed." };

static void on_close(const Error *error, void *userdata) {
        Request *r = userdata;

        if (!error && !r->response)
                error = &malformed;

        r->call = NULL;
        r->handler(error ? NULL : r->response, error, r->userdata);
        request_cancel(r);
}

static void on_input(Call *call, void *userdata) {
        Request *r = userdata;

        if (r->response ?
                    call_input(call)->size > 0 :
                    frame_take(call_input(call), RESPONSE_SIZE_MAX, r->response_type, &r->response) < 0) {
                call_cancel(call);
                on_close(&malformed, r);
        }
}

Request *request_start(Connection *connection, const CallHeaders *headers, const void *message,
                       const ProtobufCMessageDescriptor *response_type, ResponseHandler handler,
                       void *userdata) {
        static const CallHandler call_handler = { .on_input = on_input, .on_close = on_close };
        Request *r = new0(Request, 1);

        *r = (Request) { .response_type = response_type, .handler = handler, .userdata = userdata };
        r->call = call_start(connection, headers, &call_handler, r);
        call_send(r->call, message);
        call_end_output(r->call);
        return r;
}

Request *request_cancel(Request *r) {
        if (!r)
                return NULL;

        call_cancel(r->call);
        proto_free(r->response);
        return mfree(r);
}
