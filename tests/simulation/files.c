/* Spools and FIFOs in memory. It stands in for node/worker-files.c. */

#include "process.h"

#define PROCESSES_MAX 256
/* No real descriptor is that high, so closing one does nothing. */
#define FIRST_FD (1 << 24)

static Process all[PROCESSES_MAX];
Process *processes = all;
size_t n_processes;

Process *process_of(int fd) {
        return &all[fd - FIRST_FD];
}

static void notify_output(void *userdata) {
        Process *p = userdata;

        worker_on_output(p->host->manager, p->turn_id);
}

void process_wrote(Process *p) {
        later(p->host, roll(2 * USEC_PER_MSEC), notify_output, p);
}

static void notify_hangup(void *userdata) {
        Process *p = userdata;

        if (p->watcher)
                p->watcher->on_hangup(p->watcher->userdata);
}

void process_release(Process *p) {
        p->is_alive = p->is_held = false;
        p->wake = sd_event_source_disable_unref(p->wake);
        later(p->host, roll(3 * USEC_PER_MSEC), notify_hangup, p);
}

static Process *find(const char *turn_id) {
        FOREACH_PROCESS(p, world.current)
                if (p->is_linked && streq(p->turn_id, turn_id))
                        return p;
        return NULL;
}

int files_start(Manager *m, Error *error) {
        return 0;
}

void files_stop(Manager *m) {
}

int files_open(Manager *m, Turn *turn, WorkerFiles *ret) {
        Process *p = find(turn->entry.turn_id);

        if (!p)
                return -ENOENT;

        ret->spool = FIRST_FD + (int) (p - all);
        if (!p->is_held)
                return -ENXIO;

        ret->fifo = ret->spool;
        p->watcher = ret;
        return 0;
}

int files_create(Manager *m, Turn *turn, Bytes job, WorkerFiles *ret, int ret_fds[static LAUNCH_FDS]) {
        crash_point(world.current);
        if (!host_is_live(world.current) || world.current->full_until > world.now)
                return -ENOSPC;

        /* Unlike the real one, this does not stop a second launch, so that only the ledger does. */
        require(n_processes < PROCESSES_MAX, "There are too many launches.");
        Process *p = &all[n_processes++];

        *p = (Process) { world.current, .is_linked = true, .is_held = true,
                         .job = proto_unpack(&worker__job__descriptor, bytes_skip(job, FRAME_PREFIX_SIZE)) };
        STRING_COPY(p->turn_id, turn->entry.turn_id);
        ret_fds[0] = FIRST_FD + (int) (p - all);
        return files_open(m, turn, ret);
}

void files_move_fifo(WorkerFiles *from, WorkerFiles *to) {
        to->fifo = TAKE_FD(from->fifo);
        process_of(to->fifo)->watcher = to;
}

void files_close_fifo(WorkerFiles *files) {
        if (files->fifo >= 0)
                process_of(TAKE_FD(files->fifo))->watcher = NULL;
}

void files_close(WorkerFiles *files) {
        files_close_fifo(files);
        files->spool = -1;
}

void files_delete(Manager *m, const char *turn_id) {
        if (host_is_live(world.current) && find(turn_id))
                find(turn_id)->is_linked = false;
}

void files_delete_soon(Manager *m, const char *turn_id) {
        files_delete(m, turn_id);
}

void files_delete_strays(Manager *m) {
        FOREACH_PROCESS(p, world.current)
                if (!ledger_turn(&m->ledger, p->turn_id))
                        files_delete(m, p->turn_id);
}

Bytes files_read(const WorkerFiles *files, uint64_t offset) {
        Bytes spool =
                files->spool < 0 ? bytes_from_string("") : buffer_bytes(&process_of(files->spool)->spool);

        return bytes_skip(spool, MIN(offset, spool.size));
}

uint64_t files_count_dropped(const WorkerFiles *files) {
        const Script *script = files->spool < 0 ? NULL : process_of(files->spool)->script;

        return script ? (uint64_t) __builtin_popcountll(script->dropped) : 0;
}

void files_cut(Manager *m, const char *turn_id, uint64_t offset) {
        Process *p = find(turn_id);

        if (p && host_is_live(world.current) && offset > 0)
                memset(p->spool.memory, 0xff, MIN(offset, p->spool.size));
        crash_point(world.current);
}

void files_send(const WorkerFiles *files, Bytes command, size_t reserve) {
        /* A steering message may find the FIFO full. */
        if (files->fifo < 0 || !host_is_live(world.current) || (reserve > 0 && one_in(8)))
                return;

        buffer_append(&process_of(files->fifo)->fifo, command);
        agent_wake(process_of(files->fifo));
}

bool files_has_unread(const WorkerFiles *files) {
        return process_of(files->fifo)->fifo.size > 0;
}

void workers_on_death(Host *node, Death how) {
        launcher_on_death(node, how);
        audit_excuse(node, how == DEATH_STOP ? EXCUSE_NONE : EXCUSE_ANY_FAILURE);
        if (how != DEATH_POWER_LOSS)
                return;

        FOREACH_PROCESS(p, node) {
                size_t n_lost = roll(p->spool.size - p->n_synced + 1);

                process_release(p);
                /* A file's size may reach the disk before its data. */
                if (n_lost > 0 && one_in(2))
                        memset(p->spool.memory + p->spool.size - n_lost, 0, n_lost);
                else
                        p->spool.size -= n_lost;
                p->n_synced = p->spool.size;
        }
}

void workers_wipe(Host *node) {
        FOREACH_PROCESS(p, node)
                p->is_linked = false;
}

bool workers_remain(const Host *node) {
        FOREACH_PROCESS(p, node)
                if (p->is_linked || (p->is_alive && p->frozen_until != USEC_INFINITY))
                        return true;
        return false;
}

void workers_done(void) {
        while (n_processes > 0) {
                Process *p = &all[--n_processes];

                sd_event_source_disable_unref(p->wake);
                proto_free(p->job);
                strv_free(p->steered);
                buffer_done(&p->spool);
                buffer_done(&p->fifo);
        }
        launcher_reset();
}
