/* A hub's look into a workspace. The node never opens one itself: a worker does, in a sandbox. */

#include <sys/mman.h>

#include "base/fs.h"
#include "base/log.h"
#include "node/berths.h"
#include "node/inspection.h"

/* The others wait, so that launches and kills find the launcher free. */
#define RUNNING_MAX 4
#define INSPECTIONS_MAX 128
#define REQUEST_SIZE_MAX (8 * KIB)
#define SIGHT_SIZE_MAX (LOOK_SIZE_MAX + 4 * KIB)

typedef struct Inspection {
        Manager *manager;
        TAILQ_ENTRY(Inspection) link;
        Patron *patron;
        uint64_t generation;
        Channel__Inspect *request;
        /* Negative while it waits. */
        int result_fd;
} Inspection;

static void send_sight(Patron *patron, uint64_t serial, Worker__Sight *sight) {
        Channel__Inspected inspected = CHANNEL__INSPECTED__INIT;

        inspected.serial = serial;
        inspected.sight = sight;
        channel_send(patron->outlet.channel, MESSAGE(INSPECTED, inspected, &inspected));
}

static void send_failure(Patron *patron, uint64_t serial, const Error *why) {
        Worker__Sight sight = WORKER__SIGHT__INIT;

        sight.reason = (char *) error_name(why->code);
        sight.error = (char *) why->message;
        send_sight(patron, serial, &sight);
}

static bool is_awaited(const Inspection *i) {
        return i->patron->outlet.channel && i->patron->outlet.generation == i->generation;
}

static void inspection_free(Inspection *i) {
        TAILQ_REMOVE(&i->manager->inspections, i, link);
        i->manager->n_inspections--;
        proto_free(i->request);
        safe_close(i->result_fd);
        free(i);
}

static int take_sight(const Inspection *i, const Launcher__Reply *reply, Worker__Sight **ret, Error *error) {
        _cleanup_buffer_ Buffer frame = {};

        if (!reply || !isempty(reply->error))
                return error_set(error, ERROR_LAUNCH_FAILED, "%s",
                                 reply ? reply->error : "The node's launcher went away. Try again.");
        if (lseek(i->result_fd, 0, SEEK_SET) < 0 || read_all(i->result_fd, SIGHT_SIZE_MAX, &frame) < 0 ||
            frame_take(&frame, SIGHT_SIZE_MAX, &worker__sight__descriptor, ret) <= 0)
                return error_set(error, ERROR_INTERNAL, "The worker's report of the workspace is damaged.");
        return 0;
}

static void advance(Manager *m);

static void on_looked(const LauncherRequest *request, const Launcher__Reply *reply) {
        _cleanup_proto_ Worker__Sight *sight = NULL;
        Inspection *i = request->userdata;
        Manager *m = i->manager;
        Error error;

        if (is_awaited(i) && take_sight(i, reply, &sight, &error) < 0)
                send_failure(i->patron, i->request->serial, &error);
        else if (sight)
                send_sight(i->patron, i->request->serial, sight);

        inspection_free(i);
        advance(m);
}

static int submit(Inspection *i, Error *error) {
        LauncherRequest request = { LAUNCHER__OPERATION__OPERATION_INSPECT, .on_reply = on_looked,
                                    .userdata = i };
        Worker__Job job = WORKER__JOB__INIT;
        _cleanup_buffer_ Buffer framed = {};
        Manager *m = i->manager;
        Berth berth;

        if (ledger_check_inspection(&m->ledger, i->patron, i->request->agent_id, error) < 0)
                return -EPERM;
        if (!berth_load(m, i->request->agent_id, &berth))
                return error_set(error, ERROR_NOT_FOUND,
                                 "The agent has no workspace on the node, or not yet.");
        if (berth.is_evicted)
                return error_set(error, ERROR_SESSION_LOST,
                                 "The node has deleted this agent's workspace to make room.");

        job.look = i->request->look;
        frame_pack(&framed, &job);

        _cleanup_close_ int job_fd = memfd_create("nfltr-job", MFD_CLOEXEC);
        if (job_fd < 0 || write_all(job_fd, buffer_bytes(&framed)) < 0 ||
            (i->result_fd = memfd_create("nfltr-sight", MFD_CLOEXEC)) < 0 ||
            (request.fds[1] = fcntl(i->result_fd, F_DUPFD_CLOEXEC, 0)) < 0)
                return error_set_errno(error, errno, "The node cannot create a file in memory: %m");

        request.fds[0] = TAKE_FD(job_fd);
        request.shared = berth.is_shared;
        STRING_COPY(request.agent_id, berth.agent_id);
        log_agent(request.agent_id, "Its hub looks into its workspace.");
        launcher_submit(m->launcher, &request);
        return 0;
}

/* Those that run are at the front. */
static void advance(Manager *m) {
        size_t n_running = 0;
        Error error;

        TAILQ_FOREACH_SAFE(i, &m->inspections, link) {
                if (n_running == RUNNING_MAX)
                        return;

                if (i->result_fd < 0 && !is_awaited(i))
                        inspection_free(i);
                else if (i->result_fd < 0 && submit(i, &error) < 0) {
                        send_failure(i->patron, i->request->serial, &error);
                        inspection_free(i);
                } else
                        n_running++;
        }
}

void inspection_start(Manager *m, Patron *patron, const Channel__Inspect *inspect) {
        if (!inspect->look || channel__inspect__get_packed_size(inspect) > REQUEST_SIZE_MAX)
                return send_failure(patron, inspect->serial,
                                    &(Error) { ERROR_INVALID_ARGUMENT, "The request is malformed." });
        if (m->n_inspections >= INSPECTIONS_MAX)
                return send_failure(
                        patron, inspect->serial,
                        &(Error) { ERROR_LIMIT_EXCEEDED, "The node is busy reading files. Try again." });

        Inspection *i = new0(Inspection, 1);

        *i = (Inspection) { m, .patron = patron, .generation = patron->outlet.generation,
                            .request = proto_duplicate(inspect), .result_fd = -1 };
        TAILQ_INSERT_TAIL(&m->inspections, i, link);
        m->n_inspections++;
        advance(m);
}

void inspections_done(Manager *m) {
        TAILQ_FOREACH_SAFE(i, &m->inspections, link)
                inspection_free(i);
}
