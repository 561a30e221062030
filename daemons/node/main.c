#include "node/manager.h"

static void stop(void *userdata) {
        tunnels_stop(((Manager *) userdata)->member.tunnels);
}

static int run(Daemon *daemon, Error *error) {
        _cleanup_(manager_done) Manager m;

        daemon->on_stop = stop;
        int r = manager_init(&m, daemon, error);
        return r < 0 ? r : daemon_loop(daemon, error);
}

int main(int argc, char **argv) {
        return daemon_main(argc, argv, "node", run);
}
