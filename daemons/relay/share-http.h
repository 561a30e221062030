#pragma once

#include <http_parser.h>

#include "base/bytes.h"

/* Turns a visitor's request into HTTP/1.1 for a shared server, and reads that server's answer. No I/O. Each
 * request has a connection to itself, so none can be taken for part of another. */

#define ANSWER_HEAD_SIZE_MAX (32 * KIB)

/* What is the same for all requests to one share. */
typedef struct Site {
        /* HOST[:PORT] as visitors know it, and as the server does. */
        char *public_host, *local_host;
        /* The Authorization header is for the relay. */
        bool is_guarded;
        /* Browsers would let it ask for the passkeys of the owner's page. */
        bool is_under_page;
} Site;

typedef struct Translation {
        const Site *site;

        bool is_head, wants_websocket, is_chunked;
        uint64_t n_request_left;

        http_parser parser;
        Buffer name, value, received;
        size_t n_head_bytes;
        bool is_in_value;
        Buffer *input, *body;

        /* Zero until the head of the final answer is whole. After 101, both ways carry bytes as they are. */
        unsigned status;
        /* For the visitor, as in net/fields.h. */
        Buffer fields;
        bool is_whole;
} Translation;

/* Appends the request's head to @out, unless it fails. @fields are as in net/fields.h. @t must not move. */
int translation_begin(Translation *t, const Site *site, Bytes fields, const char *address, bool has_body,
                      Buffer *out);
void translation_done(Translation *t);
/* What it holds of an answer's head that is not yet whole. */
size_t translation_size(const Translation *t);

/* Frames a piece of the request's body in place. Fails if the body is not as long as was announced. */
int translate_request_body(Translation *t, Buffer *piece, bool is_last);
/* Consumes @input, and appends to @body. @is_last says that the server has closed in good order. Fails if
 * the answer is malformed or cut short. */
int translate_answer(Translation *t, Buffer *input, bool is_last, Buffer *body);
