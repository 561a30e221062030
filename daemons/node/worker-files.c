#include <endian.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/log.h"
#include "node/worker-private.h"

typedef struct FileName {
        char text[RANDOM_ID_SIZE + 8];
} FileName;

static FileName fifo_name(const char *turn_id) {
        FileName name;

        snprintf(name.text, sizeof(name.text), "%s.fifo", turn_id);
        return name;
}

static char *spool_path(const Manager *m) {
        return xasprintf("%s/spool", m->daemon->state_directory);
}

static int on_hangup(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        const WorkerFiles *files = userdata;

        files->on_hangup(files->userdata);
        return 0;
}

static int on_spool_changed(sd_event_source *source, const struct inotify_event *event, void *userdata) {
        worker_on_output(userdata, event->len > 0 ? event->name : NULL);
        return 0;
}

/* Opening the FIFO fails if it has no reader, and epoll reports an error on it once it loses the last. */
int files_open(Manager *m, Turn *turn, WorkerFiles *ret) {
        const char *turn_id = turn->entry.turn_id;

        ret->spool = errno_result(openat(m->spool_directory, turn_id, O_RDONLY | O_CLOEXEC));
        ret->fifo = errno_result(
                openat(m->spool_directory, fifo_name(turn_id).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC));
        if (ret->spool < 0 || ret->fifo < 0)
                return MIN(ret->spool, ret->fifo);
        return sd_event_add_io(m->daemon->event, &ret->hangup, ret->fifo, 0, on_hangup, ret);
}

int files_create(Manager *m, Turn *turn, Bytes job, WorkerFiles *ret, int ret_fds[static LAUNCH_FDS]) {
        const char *turn_id = turn->entry.turn_id;
        int directory = m->spool_directory, flags = O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC;
        FileName fifo = fifo_name(turn_id);

        if ((ret_fds[0] = memfd_create("nfltr-job", MFD_CLOEXEC)) < 0 ||
            (ret_fds[1] = openat(directory, turn_id, flags, 0600)) < 0 ||
            mkfifoat(directory, fifo.text, 0600) < 0 ||
            (ret_fds[2] = openat(directory, fifo.text, O_RDWR | O_CLOEXEC)) < 0)
                return -errno;

        int r = write_all(ret_fds[0], job);
        return r < 0 ? r : files_open(m, turn, ret);
}

void files_move_fifo(WorkerFiles *from, WorkerFiles *to) {
        to->fifo = TAKE_FD(from->fifo);
        to->hangup = TAKE_PTR(from->hangup);
        (void) sd_event_source_set_userdata(to->hangup, to);
}

void files_close_fifo(WorkerFiles *files) {
        files->hangup = sd_event_source_disable_unref(files->hangup);
        files->fifo = safe_close(files->fifo);
}

void files_close(WorkerFiles *files) {
        files_close_fifo(files);
        files->spool = safe_close(files->spool);
}

void files_delete(Manager *m, const char *turn_id) {
        (void) unlinkat(m->spool_directory, turn_id, 0);
        (void) unlinkat(m->spool_directory, fifo_name(turn_id).text, 0);
}

static int on_deletion(sd_event_source *source, void *userdata) {
        Manager *m = userdata;
        _cleanup_strv_ char **turn_ids = TAKE_PTR(m->turns_to_delete);

        STRV_FOREACH(turn_id, turn_ids)
                files_delete(m, *turn_id);
        return 0;
}

void files_delete_soon(Manager *m, const char *turn_id) {
        strv_add(&m->turns_to_delete, turn_id);
        defer_arm(m->daemon->event, &m->deletion, SD_EVENT_PRIORITY_NORMAL, on_deletion, m);
}

void files_delete_strays(Manager *m) {
        _cleanup_free_ char *path = spool_path(m);
        _cleanup_strv_ char **names = NULL;

        (void) list_directory(path, &names);
        STRV_FOREACH(name, names) {
                _cleanup_free_ char *turn_id = xstrndup(*name, strcspn(*name, "."));

                if (random_id_is_valid(turn_id) && !ledger_turn(&m->ledger, turn_id))
                        (void) unlinkat(m->spool_directory, *name, 0);
        }
}

Bytes files_read(const WorkerFiles *files, uint64_t offset) {
        static uint8_t chunk[SPOOL_READ_SIZE];

        return BYTES(chunk, (size_t) MAX(pread(files->spool, chunk, sizeof(chunk), (off_t) offset), 0));
}

uint64_t files_count_dropped(const WorkerFiles *files) {
        uint64_t header = 0;

        return pread(files->spool, &header, sizeof(header), 0) == sizeof(header) ? le64toh(header) : 0;
}

void files_cut(Manager *m, const char *turn_id, uint64_t offset) {
        _cleanup_close_ int fd = openat(m->spool_directory, turn_id, O_WRONLY | O_CLOEXEC);

        if (fd >= 0 && offset > MONITOR_HEADER_SIZE &&
            fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, MONITOR_HEADER_SIZE,
                      (off_t) (offset - MONITOR_HEADER_SIZE)) < 0)
                (void) log_warning_errno(errno,
                                         "Cannot shorten a monitor's spool, so it will drop lines: %m");
}

static size_t count_unread(const WorkerFiles *files) {
        int n = 0;

        (void) ioctl(files->fifo, FIONREAD, &n);
        return (size_t) n;
}

bool files_has_unread(const WorkerFiles *files) {
        return count_unread(files) > 0;
}

void files_send(const WorkerFiles *files, Bytes command, size_t reserve) {
        /* A pipe's pages may be only half full. */
        if (files->fifo >= 0 && (reserve == 0 || 2 * count_unread(files) + command.size + reserve <=
                                                         (size_t) MAX(fcntl(files->fifo, F_GETPIPE_SZ), 0)))
                (void) write_all(files->fifo, command);
}

int files_start(Manager *m, Error *error) {
        _cleanup_free_ char *path = spool_path(m);
        _cleanup_free_ char *mirrors = mirror_path(m, "");

        m->scratch_directory = xasprintf("%s/scratch", m->daemon->state_directory);
        (void) remove_tree(m->scratch_directory);

        int r = make_directory(m->scratch_directory, 0700);
        if (r >= 0)
                r = make_directory(mirrors, 0700);
        if (r >= 0)
                r = make_directory(path, 0700);
        if (r >= 0)
                r = m->spool_directory = errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (r >= 0)
                r = sd_event_add_inotify(m->daemon->event, &m->spool_watch, path, IN_MODIFY,
                                         on_spool_changed, m);
        return r < 0 ? error_set_errno(error, r, "Cannot watch %s: %m", path) : 0;
}

void files_stop(Manager *m) {
        (void) on_deletion(NULL, m);
        sd_event_source_disable_unref(m->deletion);
        sd_event_source_disable_unref(m->spool_watch);
        safe_close(m->spool_directory);
        free(m->scratch_directory);
}
