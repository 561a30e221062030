/* The launcher and the worker, as far as they look into a workspace. A file holds its agent's id and its
 * path, and a directory has one entry of that name. */

#include "base/fs.h"
#include "process.h"

#define SIGHTS_MAX 32

static LauncherRequest requests[SIGHTS_MAX];
static size_t n_requests;

static void write_sight(const LauncherRequest *request) {
        Worker__DirectoryEntry entry = WORKER__DIRECTORY_ENTRY__INIT, *entries[] = { &entry };
        _cleanup_buffer_ Buffer in = {}, out = {};
        Worker__Sight sight = WORKER__SIGHT__INIT;
        _cleanup_proto_ Worker__Job *job = NULL;

        require(lseek(request->fds[0], 0, SEEK_SET) == 0 && read_all(request->fds[0], MIB, &in) >= 0 &&
                        frame_take(&in, MIB, &worker__job__descriptor, &job) > 0,
                "The job of a look is damaged.");

        _cleanup_free_ char *text = xasprintf("%s %s", request->agent_id, job->look->path);

        entry.name = sight.data = proto_field(bytes_from_string(text));
        sight.entries = entries;
        sight.n_entries = job->look->is_listing;
        sight.file_size = sight.data.len;
        frame_pack(&out, &sight);
        require(write_all(request->fds[1], buffer_bytes(&out)) >= 0, "A sight cannot be written.");
}

static void reply(void *userdata) {
        const LauncherRequest *request = userdata;

        request->on_reply(request, one_in(16) ? NULL : &(Launcher__Reply) LAUNCHER__REPLY__INIT);
}

void sight_start(Host *node, const LauncherRequest *request, usec_t thaw) {
        usec_t delay = one_in(3) ? roll(30 * USEC_PER_SEC) : roll(20 * USEC_PER_MSEC);

        assert(n_requests < SIGHTS_MAX);

        if (!one_in(16))
                write_sight(request);
        safe_close(request->fds[0]);
        safe_close(request->fds[1]);

        requests[n_requests] = *request;
        later(node, MAX(delay, usec_until(thaw, world.now)), reply, &requests[n_requests++]);
}

void sights_reset(void) {
        n_requests = 0;
}
