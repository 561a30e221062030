#pragma once

#include "base/bounds.h"

typedef enum ErrorFlags {
        /* The same request may succeed later. */
        RETRYABLE = 1 << 0,
        /* Nothing ran, so trying again cannot repeat work. */
        RETRY_SAFE = 1 << 1,
} ErrorFlags;

/* The catalogue: constant, name, flags, gRPC status, meaning. The relay's codes are in upper case. */
/* clang-format off */
#define ERROR_CATALOGUE(X) \
        X(INTERNAL, "internal", 0, 13, "A fault in nfltr or its machine. The journal has more.") \
        X(INVALID_ARGUMENT, "INVALID_ARGUMENT", RETRY_SAFE, 3, "The request is malformed.") \
        X(LIMIT_EXCEEDED, "LIMIT_EXCEEDED", RETRY_SAFE, 8, "The request is past a stated limit.") \
        X(UNAUTHENTICATED, "UNAUTHENTICATED", RETRY_SAFE, 16, "The relay does not know the key, or no longer.") \
        X(PERMISSION_DENIED, "PERMISSION_DENIED", RETRY_SAFE, 7, "The user or the machine's role may not do this.") \
        X(ALREADY_EXISTS, "ALREADY_EXISTS", RETRY_SAFE, 6, "The name is taken.") \
        X(NOT_FOUND, "NOT_FOUND", RETRY_SAFE, 5, "There is no such agent or machine.") \
        X(UNIMPLEMENTED, "UNIMPLEMENTED", RETRY_SAFE, 12, "The relay has no such method.") \
        X(TOKEN_REFUSED, "TOKEN_REFUSED", RETRY_SAFE, 16, "The token is spent, expired or unknown.") \
        X(VERSION_REFUSED, "VERSION_REFUSED", RETRY_SAFE, 9, "The two sides share no protocol version.") \
        X(SESSION_REPLACED, "SESSION_REPLACED", 0, 9, "Another process connected with this machine's identity.") \
        X(AGENT_OFFLINE, "AGENT_OFFLINE", RETRYABLE | RETRY_SAFE, 5, "The machine is not connected, or not the caller's to reach.") \
        X(RELAY_DRAINING, "RELAY_DRAINING", RETRYABLE, 14, "The relay is stopping. Hubs and nodes dial again by themselves.") \
        X(MAILBOX_FULL, "MAILBOX_FULL", RETRYABLE | RETRY_SAFE, 8, "The mailbox, or its account, has no room until a reader acknowledges.") \
        X(TOO_MANY_REQUESTS, "TOO_MANY_REQUESTS", RETRYABLE | RETRY_SAFE, 8, "A webhook is past its rate, or too much waits for the relay's disk.") \
        X(BLOB_NOT_FOUND, "BLOB_NOT_FOUND", RETRY_SAFE, 5, "The account holds no such blob.") \
        X(BLOB_HASH_MISMATCH, "BLOB_HASH_MISMATCH", RETRY_SAFE, 9, "A part or a whole blob does not have its SHA-256.") \
        X(BLOB_UPLOAD_GAP, "BLOB_UPLOAD_GAP", RETRY_SAFE, 11, "A part starts past the bytes that the relay holds. Resume where they end.") \
        X(BLOB_STALLED, "BLOB_STALLED", RETRYABLE | RETRY_SAFE, 4, "A blob's transfer has moved no bytes for too long.") \
        X(STREAM_ERROR, "stream_error", RETRYABLE, 14, "A connection failed or was cut.") \
        X(PEER_SILENT, "peer_silent", RETRYABLE, 14, "The other end of a link has sent nothing for too long.") \
        X(GOING_AWAY, "going_away", RETRYABLE, 14, "A link takes no new sessions, or has cut those that outlasted it.") \
        X(CONNECTION_RESET, "connection_reset", 0, 10, "The program at the other end of a tunnel has reset its connection.") \
        X(TARGET_UNREACHABLE, "target_unreachable", RETRYABLE | RETRY_SAFE, 14, "Nothing answers at the address that is exposed or shared.") \
        X(TUNNEL_CLOSED, "tunnel_closed", 0, 1, "The tunnel or share was removed, or has expired.") \
        X(NO_SHARE_DOMAIN, "NO_SHARE_DOMAIN", RETRY_SAFE, 9, "The relay has no domain under which to name shares.") \
        X(PEER_UNTRUSTED, "peer_untrusted", RETRY_SAFE, 16, "The other side's key is not the expected one, or is revoked.") \
        X(STORAGE_FULL, "storage_full", RETRYABLE | RETRY_SAFE, 8, "The disk is full, so nothing was recorded.") \
        X(NOT_JOINED, "not_joined", RETRY_SAFE, 9, "This machine has not joined a fleet.") \
        X(DAEMON_UNREACHABLE, "daemon_unreachable", RETRYABLE, 14, "The local daemon is not running or does not answer.") \
        X(HUB_ID_HELD, "hub_id_held", RETRY_SAFE, 9, "Another session holds the hub id.") \
        X(HUB_FENCED, "hub_fenced", RETRY_SAFE, 9, "A newer connection of this session took the hub id over.") \
        X(REQUEST_ID_REUSED, "request_id_reused", RETRY_SAFE, 6, "The request id belongs to a different spawn.") \
        X(NO_WORKER, "no_worker_satisfies_requirements", RETRY_SAFE, 9, "No node that fits the constraints connected in time.") \
        X(TRANSPORT_UNAVAILABLE, "dispatch_transport_unavailable", RETRYABLE | RETRY_SAFE, 14, "The hub could not reach the relay in time.") \
        X(AT_CAPACITY, "at_capacity", RETRYABLE | RETRY_SAFE, 8, "The node has no free slot. The hub places the turn again.") \
        X(WORKER_DRAINED, "worker_drained", RETRYABLE | RETRY_SAFE, 14, "The node is draining. The hub places the turn again.") \
        X(UNSATISFIABLE, "unsatisfiable", RETRY_SAFE, 9, "The node cannot run the harness.") \
        X(SENDER_REFUSED, "sender_refused", RETRY_SAFE, 7, "The node takes work only from hubs, and an agent only from its own hub.") \
        X(APPROVAL_REFUSED, "approval_refused", RETRY_SAFE, 7, "The grant is forged, spent, expired, or for another node or prompt.") \
        X(LAUNCH_FAILED, "launch_failed", RETRY_SAFE, 13, "The sandbox or the harness could not be started.") \
        X(NODE_LOST, "node_lost", RETRYABLE, 14, "The node or the worker vanished during the turn.") \
        X(RESULT_FORGOTTEN, "result_forgotten", 0, 15, "The turn ended, but its result is archived, or newer than the backup that the hub was restored from.") \
        X(STOPPED, "stopped", 0, 1, "Someone stopped the agent.") \
        X(MAX_RUNTIME_EXCEEDED, "max_runtime_exceeded", 0, 4, "The turn reached its timeout.") \
        X(BUDGET_EXCEEDED, "budget_exceeded", 0, 8, "The agent reached its budget.") \
        X(TOOLS_NOT_ALLOWED, "tools_not_allowed", 0, 7, "The agent needed a tool that the node does not allow.") \
        X(HARNESS_FAILED, "harness_failed", 0, 2, "The harness exited with an error, or gave no answer.") \
        X(CREDENTIAL_REFUSED, "credential_refused", 0, 16, "The model's API refused the node's credential.") \
        X(RATE_LIMITED, "rate_limited", RETRYABLE, 8, "The model's API is limiting or overloaded.") \
        X(OUT_OF_MEMORY, "out_of_memory", 0, 8, "The agent reached its memory limit.") \
        X(OUT_OF_SPACE, "out_of_space", RETRYABLE, 8, "The node's disk filled up during the turn.") \
        X(OUTPUT_TOO_LARGE, "output_too_large", 0, 8, "The answer is past the limit; its start is the partial answer.") \
        X(CONTRACT_VIOLATION, "contract_violation", 0, 9, "The answer misses output_validation; it is the partial answer.") \
        X(SESSION_LOST, "session_lost", RETRY_SAFE, 5, "The session or workspace to continue in is gone.") \
        X(REPOSITORY_NOT_ALLOWED, "repository_not_allowed", RETRY_SAFE, 7, "The repository or a submodule is not on the node's list.") \
        X(WORKSPACE_FAILED, "workspace_failed", RETRY_SAFE, 9, "The repository could not be fetched or checked out.") \
        X(SETUP_FAILED, "setup_failed", RETRY_SAFE, 9, "The repository's set-up command failed, before any token was spent.") \
        X(ARTIFACTS_FAILED, "workspace_artifacts_failed", 0, 13, "The agent's edits could not be collected, pushed or fetched.") \
        X(MONITORS_NOT_ALLOWED, "monitors_not_allowed", RETRY_SAFE, 7, "The node lacks --allow-monitors.") \
        X(INSPECTION_NOT_ALLOWED, "inspection_not_allowed", RETRY_SAFE, 7, "The node lacks --allow-inspection.") \
        X(SPOOL_CORRUPT, "spool_corrupt", 0, 15, "The worker's events are damaged.")
/* clang-format on */

typedef enum ErrorCode {
        ERROR_NONE,
#define X(constant, ...) ERROR_##constant,
        ERROR_CATALOGUE(X)
#undef X
} ErrorCode;

#define ERROR_ONE(...) 1,
#define N_ERROR_CODES sizeof((char[]) { 1, ERROR_CATALOGUE(ERROR_ONE) })

typedef struct ErrorInfo {
        const char *name;
        ErrorFlags flags;
        unsigned grpc_status;
        const char *meaning;
} ErrorInfo;

/* Returns NULL past the last code. */
const ErrorInfo *error_info(ErrorCode code);
const char *error_name(ErrorCode code);
/* It follows from the gRPC status. 8 gives 429 if it is RETRYABLE and else 413; 6, 9, 10 and 11 give 409. */
unsigned error_http_status(ErrorCode code);
/* A name from a newer peer gives ERROR_INTERNAL, and the empty one ERROR_NONE. */
ErrorCode error_from_name(const char *name);

/* A failure that someone will read: its message names the cause and the remedy. */
typedef struct Error {
        ErrorCode code;
        char message[ERROR_SIZE_MAX + 1];
} Error;

/* Returns a negative errno. The message becomes one printable line, and %m in it is |@errnum|. */
int error_set_full(Error *error, ErrorCode code, int errnum, const char *format, ...) _printf_(4, 5);
#define error_set(error, code, ...) negative(error_set_full(error, code, EINVAL, __VA_ARGS__))
#define error_set_errno(error, errnum, ...) \
        negative(error_set_full(error, ERROR_INTERNAL, errnum, __VA_ARGS__))
#define error_copy(error, from) error_set(error, (from)->code, "%s", (from)->message)
