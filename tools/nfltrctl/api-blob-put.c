#include <sys/stat.h>

#include "base/fs.h"
#include "base/text.h"
#include "net/bulk.h"
#include "net/proto-json.h"
#include "nfltrctl/api-blob.h"

#define MESSAGE_SIZE (128 * KIB)
/* A cut loses the part under way, so parts grow while the link holds and shrink when it does not. */
#define PART_SIZE_MIN MIB
#define PART_SIZE_FIRST (4 * MIB)
#define PART_SIZE_MAX (64 * MIB)
/* Each part ends in a wait for the relay's disk. After one this quick, a cut would not cost much. */
#define QUICK_PART (100 * USEC_PER_MSEC)

typedef struct Upload {
        RelayAccess *relay;
        const char *path;
        int fd;
        char name[KEY_HEX_SIZE];
        /* A Key for each multiple of PART_SIZE_MIN: the hash of the bytes before it. */
        Buffer running_hashes;
        Progress progress;
        Blob__Blob *blob;

        /* The call under way. */
        Call *call;
        Error failure;
} Upload;

static void upload_done(Upload *u) {
        progress_done(&u->progress);
        safe_close(u->fd);
        buffer_done(&u->running_hashes);
        proto_free(u->blob);
}

static int refuse_file(const Upload *u, int errnum, Error *error) {
        return negative(
                error_set_full(error, ERROR_INVALID_ARGUMENT, errnum, "Cannot read %s: %m.", u->path));
}

static int refuse_change(const Upload *u, Error *error) {
        return error_set(error, ERROR_BLOB_HASH_MISMATCH,
                         "%s has changed while it was being sent. Put it again.", u->path);
}

static int refuse_copy(const char *directory, int errnum, Error *error) {
        return error_set_errno(error, errnum, "Cannot copy the input to %s: %m. Set TMPDIR, or name a file.",
                               directory);
}

/* The hash goes before the bytes, so what can be read only once is copied. */
static int read_and_hash(Upload *u, Error *error) {
        _cleanup_close_ int input =
                streq(u->path, "-") ? dup(STDIN_FILENO) : open(u->path, O_RDONLY | O_CLOEXEC);
        const char *directory = isempty(getenv("TMPDIR")) ? "/var/tmp" : getenv("TMPDIR");
        _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *hash = sha256_begin(NULL);
        uint64_t *size = &u->progress.size;
        uint8_t piece[MESSAGE_SIZE];
        struct stat st;
        int n, r;

        if (input < 0 || fstat(input, &st) < 0)
                return refuse_file(u, errno, error);

        bool is_copied = !S_ISREG(st.st_mode) || lseek(input, 0, SEEK_CUR) != 0;

        u->fd = is_copied ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : dup(input);
        if (u->fd < 0)
                return refuse_copy(directory, errno, error);

        while ((n = errno_result(read(input, piece, MESSAGE_SIZE - *size % MESSAGE_SIZE))) > 0) {
                if (is_copied && (r = write_all(u->fd, BYTES(piece, n))) < 0)
                        return refuse_copy(directory, r, error);

                must_succeed(EVP_DigestUpdate(hash, piece, n));
                if ((*size += n) % PART_SIZE_MIN == 0) {
                        Key running = sha256_so_far(hash);

                        buffer_append(&u->running_hashes, KEY_BYTES(running));
                }
        }

        Key whole = sha256_so_far(hash);

        hex_encode(KEY_BYTES(whole), u->name);
        return n < 0 ? refuse_file(u, n, error) : 0;
}

static void on_input(Call *call, void *userdata) {
        Upload *u = userdata;

        if (u->blob || frame_take(call_input(call), KIB, &blob__blob__descriptor, &u->blob) < 0)
                buffer_done(call_input(call));
}

static void on_close(const Error *error, void *userdata) {
        Upload *u = userdata;

        u->call = NULL;
        if (error || !u->blob)
                u->failure =
                        error ? *error : (Error) { ERROR_STREAM_ERROR, "The relay's answer is malformed." };
}

static int send_range(Upload *u, uint64_t start, uint64_t end, Blob__Part *part, Error *error) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        Blob__PutRequest message = BLOB__PUT_REQUEST__INIT;

        u->blob = proto_free(u->blob);
        u->failure.code = ERROR_NONE;
        u->call = relay_start(u->relay, BLOB_METHOD("Put"), &handler, u);
        message.sha256 = u->name;
        message.size = u->progress.size;
        message.part = part;
        call_send(u->call, &message);

        do {
                _cleanup_buffer_ Buffer piece = {};
                size_t size = MIN(end - start, MESSAGE_SIZE);
                int n = errno_result(pread(u->fd, bulk_reserve(&piece, size), size, (off_t) start));

                if (n < 0 || (n == 0 && start < end)) {
                        u->call = call_cancel(u->call);
                        return n < 0 ? refuse_file(u, n, error) : refuse_change(u, error);
                }

                piece.size = n;
                bulk_frame(&piece, BLOB_PUT_DATA);
                call_forward(u->call, &piece);
                if ((start += n) == end)
                        call_end_output(u->call);

                progress_draw(&u->progress, start);
                /* The relay may hold the call while another upload of the blob has its turn. */
                while (u->call && (start == end || call_backlog(u->call) > 0))
                        relay_run(u->relay, USEC_PER_MINUTE);
        } while (u->call);

        if (u->failure.code == ERROR_NONE)
                return 0;

        u->blob = proto_free(u->blob);
        return error_copy(error, &u->failure);
}

static int send_part(Upload *u, uint64_t size_max, Error *error) {
        uint64_t start = u->blob->held,
                 end = MIN(start - start % PART_SIZE_MIN + size_max, u->progress.size);
        Blob__Part part = BLOB__PART__INIT;

        if (start >= end)
                return error_set(error, ERROR_INTERNAL, "The relay claims to hold more than there is.");

        part.offset = start;
        part.length = end - start;
        part.is_running = true;
        if (end < u->progress.size)
                part.sha256 = proto_field(
                        BYTES(u->running_hashes.memory + (end / PART_SIZE_MIN - 1) * KEY_SIZE, KEY_SIZE));
        return send_range(u, start, end, &part, error);
}

static int probe(Upload *u, Error *error) {
        Blob__ProbeRequest request = BLOB__PROBE_REQUEST__INIT;

        request.sha256 = u->name;
        request.size = u->progress.size;
        return relay_call(u->relay, BLOB_METHOD("Probe"), &request, 0, &blob__blob__descriptor, &u->blob,
                          error);
}

static int upload(Upload *u, Error *error) {
        uint64_t part_size = PART_SIZE_FIRST;
        bool may_send_parts = u->progress.size > PART_SIZE_MIN;

        while (!u->blob || !u->blob->complete) {
                usec_t began = steady_now();
                bool is_probe = !u->blob;
                int r = is_probe       ? probe(u, error) :
                        may_send_parts ? send_part(u, part_size, error) :
                                         send_range(u, 0, u->progress.size, NULL, error);

                if (r >= 0) {
                        progress_advance(&u->progress, u->blob->held);
                        if (!is_probe)
                                part_size = MIN((steady_now() - began < QUICK_PART ? 8 : 2) * part_size,
                                                PART_SIZE_MAX);
                } else if (error->code == ERROR_BLOB_HASH_MISMATCH) {
                        /* Another client may have left wrong parts, and a whole object takes their place. */
                        if (!EXCHANGE(may_send_parts, false))
                                return refuse_change(u, error);
                } else if (error->code == ERROR_BLOB_UPLOAD_GAP || progress_retry(&u->progress, error))
                        part_size = MAX(part_size / 2, PART_SIZE_MIN);
                else
                        return r;
        }
        return 0;
}

int api_blob_put(const Cli *cli, RelayAccess *relay, Error *error) {
        _cleanup_(upload_done) Upload u = { relay, *cli->operands, -1 };
        int r;

        if ((r = read_and_hash(&u, error)) < 0 || (r = upload(&u, error)) < 0)
                return r;

        _cleanup_json_ Json *json = proto_to_json(u.blob);

        progress_done(&u.progress);
        if (cli->json)
                print_json(json);
        else
                puts(u.name);
        return 0;
}
