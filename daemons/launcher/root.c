/* While the root is built, it is the working directory, and absolute paths are still the host's. */

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "launcher/claude.h"
#include "launcher/root.h"
#include "launcher/workspace.h"

static const char *const devices[] = {
        "/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero",
};

static const struct {
        const char *type, *path, *options;
        unsigned long flags;
} file_systems[] = {
        { "proc", "/proc", NULL, MS_NODEV | MS_NOEXEC },
        { "devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=0600", MS_NOEXEC },
        { "tmpfs", "/dev/shm", "mode=1777", MS_NODEV },
        { "tmpfs", "/run", "mode=1777", MS_NODEV },
        { "tmpfs", "/tmp", "mode=1777", MS_NODEV },
};

static const struct {
        const char *path, *target;
} links[] = {
        { "/dev/fd", "/proc/self/fd" },       { "/dev/stdin", "/proc/self/fd/0" },
        { "/dev/stdout", "/proc/self/fd/1" }, { "/dev/stderr", "/proc/self/fd/2" },
        { "/dev/ptmx", "pts/ptmx" },          { "/var/run", "/run" },
};

static const struct {
        const char *name, *path;
} own_directories[] = {
        { WORKSPACE_HOME, SANDBOX_HOME },
        { WORKSPACE_TMP, "/var/tmp" },
};

/* Mounts @name, with all that is mounted below it, at @path in the new root. */
static int bind_at(int directory_fd, const char *name, const char *path, bool writable) {
        struct mount_attr attributes = { .attr_set =
                                                 MOUNT_ATTR_NOSUID | (writable ? 0 : MOUNT_ATTR_RDONLY) };
        struct stat st;

        _cleanup_close_ int tree = open_tree(directory_fd, name,
                                             OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE |
                                                     AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
        if (tree < 0 || fstat(tree, &st) < 0 ||
            mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof(attributes)) < 0)
                return -errno;

        _cleanup_close_ int parent = open_parent(".", path, true);
        if (parent < 0)
                return parent;

        if (S_ISDIR(st.st_mode))
                (void) mkdirat(parent, basename(path), 0755);
        else
                (void) mknodat(parent, basename(path), S_IFREG | 0644, 0);
        return errno_result(move_mount(tree, "", parent, basename(path), MOVE_MOUNT_F_EMPTY_PATH));
}

static int bind_host(const char *host_path, const char *path, bool writable) {
        _cleanup_close_ int parent = open_parent("/", host_path, false);

        return parent < 0 ? parent : bind_at(parent, basename(host_path), path, writable);
}

static int add_link(const char *path, const char *target) {
        _cleanup_close_ int parent = open_parent(".", path, true);

        return parent < 0 ? parent : errno_result(symlinkat(target, parent, basename(path)));
}

static int add_file_system(const char *type, const char *path, unsigned long flags, const char *options) {
        return errno_result(mount(type, path + 1, type, MS_NOSUID | flags, options));
}

static int add_view_entry(const ViewEntry *entry) {
        int r;

        switch (entry->kind) {
        case VIEW_LINK:
                /* Inside a directory from the host this fails, and the host's own link is there. */
                (void) add_link(entry->path, entry->link_target);
                return 0;
        case VIEW_EMPTY:
                return add_file_system("tmpfs", entry->path, MS_NODEV, "mode=0755");
        case VIEW_HIDDEN:
                r = add_file_system("tmpfs", entry->path, MS_RDONLY, "mode=0");
                /* What we cannot reach, the agent cannot either. */
                return r == -ENOENT || r == -EACCES ? 0 : r;
        case VIEW_READ_ONLY:
                r = bind_host(entry->path, entry->path, false);
                /* A toolchain may have been removed since the launcher started. */
                return r == -ENOENT && access(entry->path, F_OK) < 0 ? 0 : r;
        default:
                return bind_host(entry->path, entry->path, true);
        }
}

static int replace_file(const char *path, const char *text) {
        static const char scratch[] = "scratch";

        int r = write_in_place(scratch, bytes_from_string(text), O_CREAT | O_EXCL, 0644);
        if (r >= 0)
                r = bind_at(AT_FDCWD, scratch, path, false);
        (void) unlink(scratch);
        return r;
}

/* The host may know the user only through a service, and has the wrong home for it. */
static int add_user_database(const Sandbox *s) {
        const Account *a = &s->account;
        _cleanup_free_ char *users = xasprintf("%s:x:%u:%u:nfltr agent:" SANDBOX_HOME ":%s\n"
                                               "root:x:0:0:root:/root:/bin/sh\n"
                                               "nobody:x:65534:65534:nobody:/:/usr/sbin/nologin\n",
                                               a->name, a->uid, a->gid, s->shell);
        _cleanup_buffer_ Buffer groups = {};

        buffer_printf(&groups, "%s:x:%u:\nroot:x:0:\nnogroup:x:65534:\n", a->group_name, a->gid);
        for (size_t i = 0; i < a->n_groups; i++)
                buffer_printf(&groups, "%s:x:%u:%s\n", s->config->supplementary_groups[i], a->groups[i],
                              a->name);

        int r = replace_file("/etc/passwd", users);
        return r < 0 ? r : replace_file("/etc/group", buffer_string(&groups));
}

/* It is often a link into /run. The file is mounted on the link itself, however long the chain is. */
static int add_resolver(void) {
        static const char path[] = "/etc/resolv.conf";
        _cleanup_free_ char *real = realpath(path, NULL);

        return real && !streq(real, path) ? bind_host(real, path, false) : 0;
}

/* A script needs the files beside it, if agents can see those. A native build needs nothing. */
static int add_claude(const Sandbox *s, const char *claude) {
        _cleanup_free_ char *real = realpath(claude, NULL);
        struct stat st;

        if (!real || stat(real, &st) < 0 || !S_ISREG(st.st_mode))
                return -ENOENT;
        if (view_shows(&s->view, real) && claude_is_script(real))
                return add_link(SANDBOX_CLAUDE, real);
        return bind_host(real, SANDBOX_CLAUDE, false);
}

static int mount_error(const Sandbox *s, int errnum, const char *path, Error *error) {
        _cleanup_free_ char *step = xasprintf("mounting %s", path);

        return sandbox_error(s, errnum, step, error);
}

static int add_private(const Sandbox *s, const Places *p, Error *error) {
        int r;

        for (size_t i = 0; i < ELEMENTSOF(file_systems); i++) {
                const char *path = file_systems[i].path;

                r = make_directory(path + 1, 0755);
                if (r >= 0)
                        r = add_file_system(file_systems[i].type, path, file_systems[i].flags,
                                            file_systems[i].options);
                if (r < 0)
                        return mount_error(s, r, path, error);
        }

        for (size_t i = 0; i < ELEMENTSOF(devices); i++)
                if ((r = bind_at(AT_FDCWD, devices[i], devices[i], false)) < 0)
                        return mount_error(s, r, devices[i], error);

        for (size_t i = 0; i < ELEMENTSOF(links); i++)
                if ((r = add_link(links[i].path, links[i].target)) < 0)
                        return mount_error(s, r, links[i].path, error);

        for (size_t i = 0; i < ELEMENTSOF(own_directories) && !p->is_for_inspection; i++) {
                _cleanup_free_ char *source = xasprintf("%s/%s", p->directory, own_directories[i].name);

                if ((r = bind_at(AT_FDCWD, source, own_directories[i].path, true)) < 0)
                        return mount_error(s, r, own_directories[i].path, error);
        }
        return 0;
}

/* The operator's checkout may hold the directory of `nfltrctl up`. */
static int add_checkout(const Sandbox *s, const char *checkout, bool writable) {
        int r = bind_host(checkout, SANDBOX_WORKSPACE, writable);

        STRV_FOREACH(secret, s->view.secrets) {
                const char *rest = path_below(checkout, *secret);

                if (r >= 0 && rest) {
                        _cleanup_free_ char *path = xasprintf(SANDBOX_WORKSPACE "%s", rest);

                        r = add_view_entry(&(ViewEntry) { .kind = VIEW_HIDDEN, .path = path });
                }
        }
        return r;
}

static int add_places(const Sandbox *s, const Places *p, Error *error) {
        _cleanup_free_ char *own = xasprintf("%s/" WORKSPACE_WORK, p->directory);
        bool writable = !p->is_for_inspection;

        int r = p->checkout ? add_checkout(s, p->checkout, writable) :
                              bind_at(AT_FDCWD, own, SANDBOX_WORKSPACE, writable);
        if (r < 0)
                return mount_error(s, r, SANDBOX_WORKSPACE, error);
        if (p->mirror && (r = bind_at(p->mirror_fd, "", SANDBOX_MIRROR, false)) < 0)
                return mount_error(s, r, SANDBOX_MIRROR, error);
        if (p->cache && (r = bind_at(AT_FDCWD, p->cache, SANDBOX_CACHE, true)) < 0)
                return mount_error(s, r, SANDBOX_CACHE, error);
        return 0;
}

static int add_shared(const Sandbox *s, Error *error) {
        int r;

        for (size_t i = 0; i < s->view.n_entries; i++)
                if ((r = add_view_entry(s->view.entries + i)) < 0)
                        return mount_error(s, r, s->view.entries[i].path, error);

        if ((r = add_user_database(s)) < 0)
                return mount_error(s, r, "/etc/passwd and /etc/group", error);
        if ((r = add_resolver()) < 0)
                return mount_error(s, r, "/etc/resolv.conf", error);
        return 0;
}

int root_enter(const Sandbox *s, const Places *places, const char *claude, Error *error) {
        struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

        /* Private rather than slave, or a later mount on the host would arrive, and writable. */
        if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
            mount("tmpfs", s->mount_point, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0 ||
            chdir(s->mount_point) < 0)
                return mount_error(s, errno, "a new root", error);

        int r = add_private(s, places, error);
        if (r >= 0)
                r = add_places(s, places, error);
        if (r >= 0)
                r = add_shared(s, error);
        if (r < 0)
                return r;

        /* Other harnesses work without it, and a probe reports that it is missing. */
        if (claude)
                (void) add_claude(s, claude);

        /* With "." for both, the old root ends up on top of the new one, from where it is detached. */
        if (mount_setattr(AT_FDCWD, ".", 0, &read_only, sizeof(read_only)) < 0 ||
            syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
                return sandbox_error(s, errno, "entering the new root", error);
        return 0;
}
