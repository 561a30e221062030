#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/text.h"
#include "net/bulk.h"
#include "net/proto-json.h"
#include "nfltrctl/api-blob.h"
#include "nfltrctl/hasher.h"

#define MESSAGE_SIZE_MAX (4 * MIB)
#define WINDOW (8 * MIB)
#define FLUSH_SIZE (8 * MIB)
#define PIECE_SIZE (128 * KIB)

typedef struct Download {
        char name[KEY_HEX_SIZE];
        /* NULL for standard output. */
        const char *path;
        /* Where a file grows until it is verified. */
        char *unfinished;
        int fd;
        bool is_terminal;
        Hasher hasher;
        uint64_t offset;
        Progress progress;
        Json *blob;

        /* The call under way. */
        Call *call;
        Error failure;
        int write_result;
} Download;

static void download_done(Download *d) {
        progress_done(&d->progress);
        if (d->unfinished && d->offset == 0)
                (void) unlink(d->unfinished);
        free(d->unfinished);
        safe_close(d->fd);
        hasher_done(&d->hasher);
        json_object_put(d->blob);
}

static int refuse_output(const Download *d, int errnum, Error *error) {
        return negative(error_set_full(error,
                                       errnum == -ENOSPC ? ERROR_STORAGE_FULL : ERROR_INVALID_ARGUMENT,
                                       errnum, "Cannot write %s: %m.", d->path ?: "the output"));
}

/* Goes on from what an earlier run has left. */
static int open_unfinished(Download *d) {
        const char *slash = strrchr(d->path, '/');
        _cleanup_free_ char *path =
                xasprintf("%.*s.nfltr-%s.part", slash ? (int) (slash + 1 - d->path) : 0, d->path, d->name);
        uint8_t piece[PIECE_SIZE];
        struct stat st;
        int n;

        d->fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (d->fd < 0 || flock(d->fd, LOCK_EX) < 0 || fstat(d->fd, &st) < 0)
                return errno_result(-1);

        /* Another run had the lock, and has finished with the file. */
        struct stat named;
        if (lstat(path, &named) < 0 || named.st_ino != st.st_ino) {
                d->fd = safe_close(d->fd);
                return -EAGAIN;
        }
        if (!S_ISREG(st.st_mode) || st.st_uid != geteuid())
                return -EEXIST;

        d->unfinished = TAKE_PTR(path);
        for (; (n = errno_result(read(d->fd, piece, sizeof(piece)))) > 0; d->offset += n)
                hasher_add(&d->hasher, BYTES(piece, n));
        return n;
}

static int open_output(Download *d) {
        struct stat st;
        int r;

        /* A rename would replace a device, a pipe or a link rather than write to it. */
        if (d->path && (lstat(d->path, &st) < 0 || S_ISREG(st.st_mode))) {
                while ((r = open_unfinished(d)) == -EAGAIN)
                        continue;
                if (r >= 0 && stat(d->path, &st) >= 0)
                        (void) fchmod(d->fd, st.st_mode & 0777);
                return r;
        }

        d->fd = errno_result(d->path ? open(d->path, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC) :
                                       dup(STDOUT_FILENO));
        d->is_terminal = isatty(d->fd);
        return d->fd;
}

static int keep(Download *d, Bytes data) {
        _cleanup_buffer_ Buffer printable = {};

        if (d->is_terminal)
                text_append_printable(&printable, data);

        int r = write_all(d->fd, d->is_terminal ? buffer_bytes(&printable) : data);
        if (r < 0)
                return r;

        hasher_add(&d->hasher, data);
        d->offset += data.size;
        /* Else all of it would wait for the sync at the end. */
        if (d->unfinished && d->offset % FLUSH_SIZE < data.size)
                (void) sync_file_range(d->fd, 0, (off_t) (d->offset - d->offset % FLUSH_SIZE),
                                       SYNC_FILE_RANGE_WRITE);
        progress_advance(&d->progress, d->offset);
        if (!d->is_terminal)
                progress_draw(&d->progress, d->offset);
        return 0;
}

static void on_input(Call *call, void *userdata) {
        Download *d = userdata;
        int r;

        do {
                _cleanup_proto_ Blob__GetResponse *message = NULL;
                Buffer *input = call_input(call);
                Bytes data = {};
                size_t n = bulk_peek(buffer_bytes(input), MESSAGE_SIZE_MAX, BLOB_GET_DATA, &data);

                r = n > 0 ? 1 :
                            frame_take(input, MESSAGE_SIZE_MAX, &blob__get_response__descriptor, &message);
                if (message)
                        data = proto_bytes(message->data);
                if (message && message->blob && !d->blob) {
                        d->blob = proto_to_json(message->blob);
                        d->progress.size = message->blob->size;
                        call_widen_window(call, WINDOW);
                }
                if (r < 0 || (r > 0 && d->offset + data.size > d->progress.size))
                        r = error_set(&d->failure, ERROR_INTERNAL, "The relay's answer is malformed.");
                else if (r > 0 && (d->write_result = keep(d, data)) < 0)
                        r = refuse_output(d, d->write_result, &d->failure);
                buffer_consume(input, n);
        } while (r > 0);

        if (r < 0)
                d->call = call_cancel(call);
}

static void on_close(const Error *error, void *userdata) {
        Download *d = userdata;

        d->call = NULL;
        if (error)
                d->failure = *error;
}

static int download(Download *d, RelayAccess *relay, Error *error) {
        static const CallHandler handler = { .on_input = on_input, .on_close = on_close };
        Blob__GetRequest request = BLOB__GET_REQUEST__INIT;
        char actual[KEY_HEX_SIZE];

        do {
                request.sha256 = d->name;
                request.offset = d->offset;
                d->failure.code = ERROR_NONE;
                d->call = relay_start(relay, BLOB_METHOD("Get"), &handler, d);
                call_send(d->call, &request);
                call_end_output(d->call);
                while (d->call)
                        relay_run(relay, 0);
        } while (d->failure.code != ERROR_NONE && progress_retry(&d->progress, &d->failure));

        if (d->write_result == -EPIPE)
                (void) raise(SIGPIPE);
        if (d->failure.code != ERROR_NONE)
                return error_copy(error, &d->failure);

        Key hash = hasher_so_far(&d->hasher);

        hex_encode(KEY_BYTES(hash), actual);
        return streq(actual, d->name) ? 0 :
                                        error_set(error, ERROR_BLOB_HASH_MISMATCH,
                                                  "The relay's copy is damaged: its SHA-256 is %s. Delete "
                                                  "the blob and put it again.",
                                                  actual);
}

static int start_over(Download *d) {
        hasher_done(&d->hasher);
        d->offset = d->progress.n_done = 0;
        return ftruncate(d->fd, 0) < 0 ? errno_result(-1) : errno_result(lseek(d->fd, 0, SEEK_SET));
}

int api_blob_get(const Cli *cli, RelayAccess *relay, Error *error) {
        _cleanup_(download_done) Download d = { .path = cli_option(cli, "output"), .fd = -1 };
        int r;

        if (d.path && streq(d.path, "-"))
                d.path = NULL;
        if (cli->json && !d.path)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "With --json, give --output for the blob's bytes.");
        if ((r = blob_name_parse(*cli->operands, d.name, error)) < 0)
                return r;
        if ((r = open_output(&d)) < 0)
                return refuse_output(&d, r, error);

        bool is_resumed = d.offset > 0;

        /* What an earlier run has left may be wrong, or too long. */
        while ((r = download(&d, relay, error)) < 0) {
                bool is_spoilt = error->code == ERROR_BLOB_HASH_MISMATCH ||
                                 (error->code == ERROR_INVALID_ARGUMENT && d.write_result == 0);

                if (!is_spoilt || !d.unfinished || start_over(&d) < 0 || !EXCHANGE(is_resumed, false))
                        return r;
        }

        if (d.unfinished && (fsync(d.fd) < 0 || rename(d.unfinished, d.path) < 0))
                return refuse_output(&d, -errno, error);

        d.unfinished = mfree(d.unfinished);
        progress_done(&d.progress);
        if (cli->json)
                print_json(d.blob);
        return 0;
}
