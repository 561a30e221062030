#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

static const ErrorInfo catalogue[] = { [ERROR_NONE] = { "", 0, 0, "" },
#define X(constant, ...) [ERROR_##constant] = { __VA_ARGS__ },
                                       ERROR_CATALOGUE(X)
#undef X
};

const ErrorInfo *error_info(ErrorCode code) {
        return code < ELEMENTSOF(catalogue) ? &catalogue[code] : NULL;
}

const char *error_name(ErrorCode code) {
        return catalogue[code].name;
}

unsigned error_http_status(ErrorCode code) {
        static const unsigned by_grpc_status[] = {
                [3] = 400, [4] = 408,  [5] = 404,  [6] = 409,  [7] = 403,  [8] = 413,
                [9] = 409, [10] = 409, [11] = 409, [12] = 501, [14] = 503, [16] = 401
        };
        unsigned status = by_grpc_status[catalogue[code].grpc_status] ?: 500;

        if (code == ERROR_STORAGE_FULL)
                return 507;
        return status == 413 && (catalogue[code].flags & RETRYABLE) ? 429 : status;
}

ErrorCode error_from_name(const char *name) {
        for (ErrorCode code = 0; code < ELEMENTSOF(catalogue); code++)
                if (streq(catalogue[code].name, name))
                        return code;
        return ERROR_INTERNAL;
}

int error_set_full(Error *error, ErrorCode code, int errnum, const char *format, ...) {
        char message[ERROR_SIZE_MAX + 8];
        va_list ap;

        errno = abs(errnum);
        va_start(ap, format);
        vsnprintf(message, sizeof(message), format, ap);
        va_end(ap);

        _cleanup_free_ char *line = text_line(bytes_from_string(message), ERROR_SIZE_MAX);
        bool is_full = abs(errnum) == ENOSPC || abs(errnum) == EDQUOT;

        error->code = code == ERROR_INTERNAL && is_full ? ERROR_STORAGE_FULL : code;
        STRING_COPY(error->message, line);
        return -abs(errnum);
}
