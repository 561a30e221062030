#pragma once

#include "relay/manager.h"

/* What a load balancer or a monitor asks. It needs no key, and tells nothing but yes or no. */

#define HEALTH_METHOD(name) "/grpc.health.v1.Health/" name

void health_serve_call(Manager *m, Call *call, const CallHeaders *headers);
/* /healthz and /readyz. Returns false, and leaves @call alone, for any other path. */
bool health_serve_request(const Manager *m, Call *call, const CallHeaders *headers);
