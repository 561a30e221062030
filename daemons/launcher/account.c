#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "launcher/account.h"

#define DEFAULT_USER "nfltr-agent"

static int find_own(Account *a, const NodeConfig *config, Error *error) {
        const struct passwd *user = getpwuid(geteuid());

        /* A container may run us under a number that has no name. */
        a->name = xstrdup(user ? user->pw_name : "agent");
        a->uid = geteuid();
        a->gid = getegid();

        if ((config->agent_user && !streq(config->agent_user, a->name)) || config->supplementary_groups)
                return error_set(
                        error, ERROR_LAUNCH_FAILED,
                        "AgentUser= and SupplementaryGroups= need a node that root set up; this one "
                        "runs its agents as %s. Remove them from node.conf.",
                        a->name);
        return 0;
}

static int find_groups(Account *a, char **names, Error *error) {
        a->groups = new0(gid_t, strv_length(names));

        STRV_FOREACH(name, names) {
                const struct group *group = getgrnam(*name);

                if (!group)
                        return error_set(error, ERROR_LAUNCH_FAILED,
                                         "There is no group %s. Create it, or remove it from "
                                         "SupplementaryGroups= in node.conf.",
                                         *name);
                a->groups[a->n_groups++] = group->gr_gid;
        }
        return 0;
}

static int find_foreign(Account *a, const NodeConfig *config, Scope scope, Error *error) {
        const char *name = config->agent_user ?: DEFAULT_USER;
        const struct passwd *user = getpwnam(name);

        /* `nfltrctl up` needs no installation, so nothing has made our user. */
        if (!user && !config->agent_user && scope == SCOPE_DIRECTORY)
                user = getpwnam("nobody");
        if (!user)
                return error_set(error, ERROR_LAUNCH_FAILED,
                                 "There is no user %s to run agents as. Create it (`systemd-sysusers` makes "
                                 "nfltr's own), or name another with AgentUser= in node.conf.",
                                 name);
        if (user->pw_uid == 0)
                return error_set(error, ERROR_LAUNCH_FAILED,
                                 "Agents never run as root, which %s is. Name another user with AgentUser= "
                                 "in node.conf.",
                                 user->pw_name);

        a->name = xstrdup(user->pw_name);
        a->uid = user->pw_uid;
        a->gid = user->pw_gid;
        return find_groups(a, config->supplementary_groups, error);
}

int account_init(Account *account, const NodeConfig *config, Scope scope, Error *error) {
        *account = (Account) { .foreign = geteuid() == 0 };

        int r = account->foreign ? find_foreign(account, config, scope, error) :
                                   find_own(account, config, error);
        if (r < 0)
                return r;

        const struct group *group = getgrgid(account->gid);
        account->group_name = xstrdup(group ? group->gr_name : account->name);
        return 0;
}

void account_done(Account *account) {
        free(account->name);
        free(account->group_name);
        free(account->groups);
        *account = (Account) {};
}

static int write_setting(const char *path, const char *value) {
        return write_in_place(path, bytes_from_string(value), 0, 0);
}

int account_map(const Account *account) {
        _cleanup_free_ char *uid_map = xasprintf("%u %u 1", account->uid, account->uid);
        _cleanup_free_ char *gid_map = xasprintf("%u %u 1", account->gid, account->gid);

        int r = write_setting("/proc/self/setgroups", "deny");
        if (r >= 0)
                r = write_setting("/proc/self/uid_map", uid_map);
        if (r >= 0)
                r = write_setting("/proc/self/gid_map", gid_map);
        return r;
}

int account_assume(const Account *a, Error *error) {
        struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

        /* This ends after the kernel's last capability, or at once without CAP_SETPCAP. Then no_new_privs
         * alone keeps the bounding set out of reach. */
        for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) >= 0; capability++)
                ;

        if (a->foreign && (setgroups(a->n_groups, a->groups) < 0 || setresgid(a->gid, a->gid, a->gid) < 0 ||
                           setresuid(a->uid, a->uid, a->uid) < 0))
                return error_set_errno(error, errno,
                                       "Cannot become the user %s: %m. Give the launcher CAP_SETUID and "
                                       "CAP_SETGID, or run the node as an ordinary user.",
                                       a->name);

        if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
                return error_set_errno(error, errno, "Cannot give up privileges: %m");
        return 0;
}
