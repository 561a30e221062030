#include <sys/stat.h>

#include "base/fs.h"
#include "base/program.h"
#include "launcher/confine.h"
#include "launcher/sandbox.h"

#define OR_NO_SANDBOX " If this machine is itself a sandbox, you may choose --sandbox=none instead."

/* Without mounts, an agent of another user reaches its workspace through our directories. */
static int set_passage(const Sandbox *s, const Daemon *daemon) {
        struct stat st;

        if (s->isolated || !s->account.foreign)
                return errno_result(chmod(daemon->state_directory, 0700));

        if (stat(daemon->layout.state, &st) >= 0 && !(st.st_mode & S_IXOTH))
                (void) chmod(daemon->layout.state, (st.st_mode & ALLPERMS) | S_IXGRP | S_IXOTH);
        return errno_result(chmod(daemon->state_directory, 0711));
}

int sandbox_new(const Daemon *daemon, const NodeConfig *config, Sandbox **ret, Error *error) {
        _cleanup_(sandbox_freep) Sandbox *s = new0(Sandbox, 1);

        *s = (Sandbox) {
                .daemon = daemon,
                .config = config,
                .isolated = !config->no_sandbox,
                .use_journal = daemon->layout.scope != SCOPE_DIRECTORY,
                .shell = access("/bin/bash", X_OK) >= 0 ? "/bin/bash" : "/bin/sh",
                .worker_path = program_path("nfltr-agent"),
                .mount_point = xasprintf("%s/root", daemon->state_directory),
        };

        int r = account_init(&s->account, config, daemon->layout.scope, error);
        if (r >= 0 && s->isolated)
                r = view_init(&s->view, config, &daemon->layout, error);
        if (r < 0)
                return r;

        /* If the operator asked for no sandbox, a kernel without seccomp is no reason to refuse. */
        r = confine_system_calls(error);
        if (r < 0 && s->isolated)
                return r;

        r = make_directory(s->mount_point, 0700);
        if (r >= 0)
                r = set_passage(s, daemon);
        if (r < 0)
                return error_set_errno(error, r, "Cannot set up %s: %m", daemon->state_directory);

        *ret = TAKE_PTR(s);
        return 0;
}

Sandbox *sandbox_free(Sandbox *s) {
        if (!s)
                return NULL;

        account_done(&s->account);
        view_done(&s->view);
        free(s->worker_path);
        free(s->mount_point);
        return mfree(s);
}

static bool sysctl_is(const char *path, const char *value) {
        _cleanup_buffer_ Buffer text = {};

        return read_file(path, KIB, &text) >= 0 && streq(buffer_string(&text), value);
}

static const char *remedy_for_denial(const Sandbox *s) {
        if (s->account.foreign)
                return "The launcher needs CAP_SYS_ADMIN and the right to mount, which a container such as "
                       "Docker's has only with --privileged." OR_NO_SANDBOX;
        if (sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
                return "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Set the node up as "
                       "root, or copy the AppArmor profile " NFLTR_APPARMOR_DIR
                       "/nfltr-launcher to /etc/apparmor.d, reload apparmor and restart the "
                       "node." OR_NO_SANDBOX;
        if (sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
                return "User namespaces are turned off. Set the node up as root, or set the sysctl "
                       "kernel.unprivileged_userns_clone=1." OR_NO_SANDBOX;
        return "An ordinary user needs user namespaces and a /proc with nothing mounted over it; containers "
               "such as Docker's deny both. Set the node up as root, or lift that "
               "restriction." OR_NO_SANDBOX;
}

static const char *remedy(const Sandbox *s, int errnum) {
        switch (errnum) {
        case EPERM:
        case EACCES:
                return remedy_for_denial(s);
        case ENOSPC:
                return "Raise the sysctls user.max_*_namespaces and fs.mount-max." OR_NO_SANDBOX;
        case ENOSYS:
        case EINVAL:
                return "It needs Linux 5.12 or later, with namespaces." OR_NO_SANDBOX;
        default:
                return "Check the machine's free resources and the paths in node.conf, then restart the "
                       "node.";
        }
}

int sandbox_error(const Sandbox *sandbox, int errnum, const char *step, Error *error) {
        return negative(error_set_full(error, ERROR_LAUNCH_FAILED, errnum,
                                       "Cannot build the sandbox: %s: %m. %s", step,
                                       remedy(sandbox, abs(errnum))));
}
