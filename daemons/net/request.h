#pragma once

#include "net/grpc.h"

/* A client's call with one message each way. */
typedef struct Request Request;

/* Gets either a response or an error. The request is freed next. */
typedef void (*ResponseHandler)(const void *response, const Error *error, void *userdata);

Request *request_start(Connection *connection, const CallHeaders *headers, const void *message,
                       const ProtobufCMessageDescriptor *response_type, ResponseHandler handler,
                       void *userdata);
Request *request_cancel(Request *request);
