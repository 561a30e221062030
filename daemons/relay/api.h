#pragma once

#include "relay/manager.h"

/* The relay's API. A service is a table of methods that ends with {}, listed in manager.c. Each method is
 * then served by gRPC, by plain HTTP, or by both, with its caller authenticated and charged:
 *
 *         { "/nfltr.mailbox.v1.Mailboxes/Append", "POST /v1/mailboxes/{mailbox}",
 *           &mailbox__append_request__descriptor, ANY_KEY, serve_append, MIB, .body_field = "payload" },
 *
 * Over plain HTTP the request message is filled from the JSON body, the query and the route's {fields}, in
 * that order (see route.h), and the response is JSON (see net/proto-json.h). A failure has the status of
 * error_http_status(), the header nfltr-error, and the body of json_new_error(). */

/* Of a request, unless its method says otherwise. */
#define REQUEST_SIZE_MAX KIB

typedef struct Exchange Exchange;
typedef void (*ExchangeHandler)(Exchange *x);

typedef enum ApiAccess {
        OWNER,
        ANY_MACHINE,
        /* Machines and scripts. */
        ANY_KEY,
        /* Strangers too, within their small allowance. */
        ANYONE,
} ApiAccess;

struct ApiMethod {
        /* Either may be NULL. A GET route takes HEAD too. */
        const char *rpc, *route;
        const ProtobufCMessageDescriptor *request_type;
        ApiAccess access;
        /* Either fails, which ends the exchange, or sees to it that the exchange is ended exactly once, now
         * or later. @request is x->request. Its strings are not checked. */
        int (*serve)(Exchange *x, const void *request, Error *error);
        /* Of the message or the body. With a body_field it is of that field. 0 is REQUEST_SIZE_MAX. */
        size_t size_max;
        /* The field of type bytes that takes a plain request's body as it is, whatever its content-type. */
        const char *body_field;
        /* serve() is called as soon as the headers are there, and reads and writes x->call itself. The
         * request has only what the route and the query give. By gRPC, or with no request_type, it is NULL.
         */
        bool is_raw;
        /* What a call takes of a stranger's allowance of 64 for one connection. 0 is 1. */
        unsigned cost;
};

/* One request and its answer. It lives until the service ends it, even if the client has left. */
struct Exchange {
        Manager *manager;
        const ApiMethod *method;
        bool is_plain;
        void *request;
        /* NULL once the client has left, or has been told that its key is revoked or the relay drains. */
        Call *call;
        /* NULL for a stranger, and once the key is revoked. */
        Machine *caller;
        /* The caller's. It outlives the exchange. A stranger has that of its connection, if any. */
        Account *account;
        /* The caller's name, or its address if it has no key. */
        char asker[NAME_SIZE];

        /* The service's. */
        void *userdata;
        /* For a raw method. The headers are valid during serve(), which may set the two handlers. They are
         * those of a CallHandler. Without on_input, input is dropped. */
        const CallHeaders *headers;
        ExchangeHandler on_input;
        void (*on_sent)(Exchange *x, size_t n);

        /* The rest is api.c's. */
        struct Client *client;
        bool has_responded;
        ExchangeHandler on_over;
        sd_event_source *timer;
        LIST_ENTRY(Exchange) caller_link, waiting_link;
        /* Of a plain request, with its query. A service may read it. */
        char path[];
};

/* Each of these ends the exchange and frees it. If the client is gone, that is all that they do. */
/* @response may be NULL, for a raw method that has sent its own. */
void exchange_answer(Exchange *x, const void *response);
/* After exchange_respond() it cuts the stream, so that a part of a body is not taken for the whole. */
void exchange_fail(Exchange *x, const Error *error);
/* The general form. @error, if any, goes in place of @response. Only plain HTTP gets @status, where 0 is the
 * usual one, and @fields, which are NULL or as for call_respond(). */
void exchange_end(Exchange *x, const void *response, const Error *error, unsigned status,
                  const char *const *fields);

/* For a long poll or a transfer. @on_over is called once: after @timeout, which may be USEC_INFINITY, or as
 * soon as the client leaves, its key is revoked or the relay drains. In those three cases x->call is NULL.
 * The exchange is still the service's to end, there or later. It is never called from within this function.
 * Calling this again starts afresh, and a NULL @on_over stops the waiting. The connection is not closed as
 * idle before @timeout. No exchange waits once the relay's loop has ended. */
void exchange_wait(Exchange *x, usec_t timeout, ExchangeHandler on_over);

/* For a raw method: call_respond(). The body follows by call_forward(), and exchange_answer(x, NULL). */
void exchange_respond(Exchange *x, unsigned status, const char *const *fields);
/* For a raw method that knows a stranger by other means, such as a webhook's secret. The connection loses a
 * stranger's limits on bytes, calls and time, and is charged to @tally, from tally_new(account->tally). */
int exchange_charge(Exchange *x, Tally *tally, Error *error);

/* For server.c and the manager. */
const ApiMethod *api_find_rpc(const Manager *m, const char *path);
const ApiMethod *api_find_route(const Manager *m, const CallHeaders *headers);
/* Answers a plain request that api_find_route() has found nothing for. */
void api_refuse_route(const Manager *m, Call *call, const CallHeaders *headers);
void api_refuse(Call *call, bool is_plain, const Error *error, unsigned status);
/* @caller may be NULL. */
void api_serve(const ApiMethod *method, struct Client *client, Call *call, const CallHeaders *headers,
               bool is_plain, Machine *caller);
void api_forget_caller(Machine *caller, const Error *why);
void api_drain(Manager *m);

/* What to tell a client whose message frame_take() gave @result for, at the usual limit. */
const Error *bad_message(int result);
