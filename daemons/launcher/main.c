#include "launcher/server.h"

static int run(Daemon *daemon, Error *error) {
        _cleanup_(launcher_done) Launcher launcher = {};
        _cleanup_(server_done) Server server = {};

        int r = launcher_init(&launcher, daemon, error);
        if (r >= 0)
                r = server_init(&server, &launcher, error);
        if (r < 0)
                return r;

        daemon_status(daemon, false, "Ready to start agents %s a sandbox.",
                      launcher.config.no_sandbox ? "without" : "in");
        return daemon_loop(daemon, error);
}

int main(int argc, char **argv) {
        return daemon_main(argc, argv, "launcher", run);
}
