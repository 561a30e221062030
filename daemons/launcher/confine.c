#include <linux/landlock.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "launcher/confine.h"

/* From Linux 6.12, which is newer than some of the headers that we build with. */
#define LANDLOCK_ABI_SCOPES 6
#define LANDLOCK_ABSTRACT_SOCKETS UINT64_C(1)
typedef struct LandlockRuleset {
        uint64_t handled_access_fs, handled_access_net, scoped;
} LandlockRuleset;

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

/* Agents run any tool, so this lists what they may not call. Debuggers need ptrace(), and browsers and
 * bubblewrap build sandboxes of their own, so that and namespaces stay. */
/* clang-format off */
static const char *const refused_calls[] = {
        /* The machine's administration. */
        "acct", "clock_settime", "clock_settime64", "delete_module", "finit_module", "init_module", "ioperm",
        "iopl", "kexec_file_load", "kexec_load", "open_by_handle_at", "quotactl", "quotactl_fd", "reboot",
        "settimeofday", "swapoff", "swapon", "syslog", "uselib", "vhangup",
        /* Wide ways into the kernel. */
        "bpf", "perf_event_open", "userfaultfd",
};

/* Programs do without these if the kernel seems to lack them. */
static const char *const absent_calls[] = {
        /* Keyrings belong to the user, whom agents share. */
        "add_key", "keyctl", "request_key",
        /* Its operations bypass this filter. */
        "io_uring_enter", "io_uring_register", "io_uring_setup",
};
/* clang-format on */

static int add_32_bit_architecture(scmp_filter_ctx context) {
        switch (seccomp_arch_native()) {
        case SCMP_ARCH_X86_64:
                return seccomp_arch_add(context, SCMP_ARCH_X86);
        case SCMP_ARCH_AARCH64:
                return seccomp_arch_add(context, SCMP_ARCH_ARM);
        default:
                return 0;
        }
}

static int refuse_calls(scmp_filter_ctx context, const char *const *names, size_t n, int errnum) {
        int r = 0;

        for (size_t i = 0; i < n && r >= 0; i++)
                r = seccomp_rule_add(context, SCMP_ACT_ERRNO(errnum), seccomp_syscall_resolve_name(names[i]),
                                     0);
        return r;
}

/* The kernel reads only the low half of these arguments, so the high half must not matter here either. */
static int refuse_argument(scmp_filter_ctx context, int call, unsigned index, uint32_t value, int errnum) {
        return seccomp_rule_add(context, SCMP_ACT_ERRNO(errnum), call, 1,
                                SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value));
}

static int add_rules(scmp_filter_ctx context) {
        int r = seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));

        if (r >= 0)
                r = add_32_bit_architecture(context);
        if (r >= 0)
                r = refuse_calls(context, refused_calls, ELEMENTSOF(refused_calls), EPERM);
        if (r >= 0)
                r = refuse_calls(context, absent_calls, ELEMENTSOF(absent_calls), ENOSYS);
        /* Both type into a terminal. */
        if (r >= 0)
                r = refuse_argument(context, SCMP_SYS(ioctl), 1, TIOCSTI, EPERM);
        if (r >= 0)
                r = refuse_argument(context, SCMP_SYS(ioctl), 1, TIOCLINUX, EPERM);
        return r;
}

int confine_system_calls(Error *error) {
        static bool is_loaded;

        if (is_loaded)
                return 0;

        _cleanup_(seccomp_releasep) scmp_filter_ctx context = must(seccomp_init(SCMP_ACT_ALLOW));

        int r = add_rules(context);
        if (r >= 0)
                r = seccomp_attr_set(context, SCMP_FLTATR_API_SYSRAWRC, 1);
        if (r >= 0)
                r = seccomp_load(context);
        if (r < 0)
                return error_set_errno(
                        error, r,
                        "Cannot load the system call filter: %m. Use a kernel with seccomp, or "
                        "choose --sandbox=none if this machine is itself a sandbox.");

        is_loaded = true;
        return 0;
}

int confine_abstract_sockets(Error *error) {
        LandlockRuleset ruleset = { .scoped = LANDLOCK_ABSTRACT_SOCKETS };

        if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) <
            LANDLOCK_ABI_SCOPES)
                return 0;

        _cleanup_close_ int fd = syscall(SYS_landlock_create_ruleset, &ruleset, sizeof(ruleset), 0);
        if (fd < 0 || syscall(SYS_landlock_restrict_self, fd, 0) < 0)
                return error_set_errno(error, errno, "Cannot shut out abstract sockets with Landlock: %m");
        return 0;
}
