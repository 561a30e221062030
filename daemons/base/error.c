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
