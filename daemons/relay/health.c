#include "relay/health.h"
#include "health.pb-c.h"
#include "relay/server.h"

static bool is_ready(const Manager *m) {
        return m->drain_deadline == 0 && !isempty(m->address.host);
}

static void on_check(Call *call, void *userdata) {
        Grpc__Health__HealthCheckResponse response = GRPC__HEALTH__HEALTH_CHECK_RESPONSE__INIT;
        _cleanup_proto_ Grpc__Health__HealthCheckRequest *request = NULL;

        int r = frame_take(call_input(call), REQUEST_SIZE_MAX,
                           &grpc__health__health_check_request__descriptor, &request);
        if (r == 0 && !call_input_ended(call))
                return;

        if (r <= 0)
                call_finish(call, bad_message(r));
        else if (!isempty(request->service) && !streq(request->service, RELAY_SERVICE))
                call_finish(call, &(Error) { ERROR_NOT_FOUND, "There is no such service." });
        else {
                response.status = is_ready(userdata) ?
                                          GRPC__HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING :
                                          GRPC__HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
                call_send(call, &response);
                call_finish(call, NULL);
        }
}

static void on_check_gone(const Error *error, void *userdata) {
}

void health_serve_call(Manager *m, Call *call, const CallHeaders *headers) {
        static const CallHandler handler = { .on_input = on_check, .on_close = on_check_gone };

        if (streq(headers->path, HEALTH_METHOD("Check")))
                call_set_handler(call, &handler, m);
        else
                call_finish(call, &no_such_method);
}

bool health_serve_request(const Manager *m, Call *call, const CallHeaders *headers) {
        _cleanup_free_ char *path = xstrndup(headers->path, strcspn(headers->path, "?"));

        if (!streq(path, "/healthz") && !streq(path, "/readyz"))
                return false;

        if (!streq(headers->method, "GET") && !streq(headers->method, "HEAD")) {
                call_respond(call, 405, (const char *[]) { "allow", "GET, HEAD", NULL });
                call_finish(call, NULL);
        } else if (streq(path, "/readyz") && !is_ready(m))
                call_finish_with_text(call, 503, "not ready\n");
        else
                call_finish_with_text(call, 200, "ok\n");
        return true;
}
