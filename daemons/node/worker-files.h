#pragma once

#include "node/manager.h"

/* A worker's spool, and the FIFO that has a reader for as long as the worker lives. Both are files named
 * after the turn, so a node that restarts finds them again. */
typedef struct WorkerFiles {
        int spool, fifo;
        sd_event_source *hangup;
        /* The FIFO has lost its last reader. */
        void (*on_hangup)(void *userdata);
        void *userdata;
} WorkerFiles;

#define WORKER_FILES(on_hangup, userdata) ((WorkerFiles) { -1, -1, NULL, on_hangup, userdata })

/* Makes the node's directories. From then on it calls worker_on_output(). */
int files_start(Manager *m, Error *error);
void files_stop(Manager *m);

/* Gives the worker's ends in @ret_fds. Close those even after a failure. */
int files_create(Manager *m, Turn *turn, Bytes job, WorkerFiles *ret, int ret_fds[static LAUNCH_FDS]);
/* Fails if the worker is gone, but opens the spool if there is one. */
int files_open(Manager *m, Turn *turn, WorkerFiles *ret);
void files_move_fifo(WorkerFiles *from, WorkerFiles *to);
void files_close_fifo(WorkerFiles *files);
void files_close(WorkerFiles *files);
void files_delete(Manager *m, const char *turn_id);
/* In the loop's next round, so that a launch behind the same commit does not wait for the disk. */
void files_delete_soon(Manager *m, const char *turn_id);
/* Of turns that the ledger does not hold. */
void files_delete_strays(Manager *m);

/* Up to SPOOL_READ_SIZE bytes, valid until the next call. */
Bytes files_read(const WorkerFiles *files, uint64_t offset);
/* Of a monitor's spool: its count of dropped lines, and a way to free the disk under the events before
 * @offset. */
uint64_t files_count_dropped(const WorkerFiles *files);
void files_cut(Manager *m, const char *turn_id, uint64_t offset);
/* Whole or not at all, and only if that leaves @reserve bytes of the FIFO free. */
void files_send(const WorkerFiles *files, Bytes command, size_t reserve);
bool files_has_unread(const WorkerFiles *files);
