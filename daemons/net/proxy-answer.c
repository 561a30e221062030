#include <http_parser.h>

#include "net/proxy-answer.h"

#define HEAD_SIZE_MAX (16 * KIB)

static int on_head_read(http_parser *parser) {
        if (parser->status_code < HTTP_STATUS_OK)
                return 0;

        /* What follows is not read. */
        *(int *) parser->data = parser->status_code;
        return -1;
}

int proxy_answer_status(Bytes answer) {
        static const http_parser_settings settings = { .on_headers_complete = on_head_read };
        http_parser parser;
        int status = 0;

        http_parser_init(&parser, HTTP_RESPONSE);
        parser.data = &status;
        (void) http_parser_execute(&parser, &settings, (const char *) answer.data, answer.size);
        if (status == 0 && (HTTP_PARSER_ERRNO(&parser) != HPE_OK || answer.size > HEAD_SIZE_MAX))
                return -EBADMSG;
        return status;
}
