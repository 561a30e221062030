#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/names.h"
#include "launcher.pb-c.h"

#define REQUEST_SIZE_MAX 256

/* What a launch carries, and the worker gets. */
enum {
        LAUNCH_FD_JOB,
        LAUNCH_FD_SPOOL,
        LAUNCH_FD_COMMANDS,
        N_LAUNCH_FDS,
};

/* An inspection has the first two of those. */
#define N_INSPECT_FDS 2

/* What OPERATION_EXEC carries. No request has more. */
enum {
        EXEC_FD_CONTROL,
        EXEC_FD_INPUT,
        EXEC_FD_OUTPUT,
        EXEC_FD_ERRORS,
        N_EXEC_FDS,
};

typedef struct Request {
        uint64_t serial;
        Launcher__Operation operation;
        char agent_id[AGENT_ID_SIZE];
        unsigned turn;
        /* Keys, or empty. */
        char mirror[RANDOM_ID_SIZE], cache[RANDOM_ID_SIZE];
        bool shared, reload;
} Request;

static inline bool request_is_exec(const Request *request) {
        return request->operation == LAUNCHER__OPERATION__OPERATION_EXEC;
}

static inline bool request_is_inspection(const Request *request) {
        return request->operation == LAUNCHER__OPERATION__OPERATION_INSPECT;
}

/* Checks a datagram that came with @n_fds descriptors of the given file types (S_IFREG and so on). Even on
 * failure, ret->serial is the one to answer with. */
int request_parse(Bytes datagram, const mode_t *fd_types, size_t n_fds, Request *ret, Error *error);
