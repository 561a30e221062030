#include <dirent.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "git/checkout.h"
#include "git/mirror.h"

#define FETCH_REMEDY \
        "Check the address, and that the node's user can fetch it with no prompt and no redirect."

/* nftw() passes no context. */
static uint64_t n_bytes_seen;

static int add_blocks(const char *path, const struct stat *st, int type, struct FTW *position) {
        n_bytes_seen += type == FTW_NS ? 0 : (uint64_t) st->st_blocks * 512;
        return 0;
}

uint64_t disk_usage(const char *path) {
        n_bytes_seen = 0;
        (void) nftw(path, add_blocks, 32, FTW_PHYS);
        return n_bytes_seen;
}

static int add_pack(const char *path, const struct stat *st, int type, struct FTW *position) {
        if (type == FTW_F && fnmatch("pack-*.@(pack|idx)", path + position->base, FNM_EXTMATCH) == 0)
                n_bytes_seen += st->st_size;
        return 0;
}

static uint64_t pack_bytes(const Mirror *m) {
        _cleanup_free_ char *packs = xasprintf("%s/objects/pack", m->path);

        n_bytes_seen = 0;
        (void) nftw(packs, add_pack, 2, FTW_PHYS);
        return n_bytes_seen;
}

/* What a killed git leaves behind. A push has a directory of its own, and does not take our lock. */
static int remove_leftover(const char *path, const struct stat *st, int type, struct FTW *position) {
        const char *name = path + position->base;

        if (position->level == 1 && startswith(name, "push-"))
                return FTW_SKIP_SUBTREE;
        if (type == FTW_F && (fnmatch("*.lock", name, 0) == 0 ||
                              fnmatch("*/objects/pack/@(tmp_*|*.keep)", path, FNM_EXTMATCH) == 0))
                (void) unlink(path);
        return FTW_CONTINUE;
}

static int save_record(Mirror *m, Error *error) {
        int r = errno_result(pwrite(m->record_fd, &m->record, sizeof(m->record), 0));

        return r < 0 ? error_set_errno(error, r, "Cannot write in %s: %m. Check the node's disk.", m->path) :
                       0;
}

static int begin_change(Mirror *m, Error *error) {
        m->record.begun++;
        return save_record(m, error);
}

static int finish_change(Mirror *m, Error *error) {
        m->record.finished = m->record.begun;
        m->record.pack_bytes = pack_bytes(m);
        return save_record(m, error);
}

/* Empties the mirror. Kept workspaces may need objects that the origin has since dropped, and find them in
 * salvage/. */
static int salvage(Mirror *m, Error *error) {
        _cleanup_free_ char *packs = xasprintf("%s/objects/pack", m->path),
                            *kept = xasprintf("%s/salvage/pack", m->path),
                            *refs = xasprintf("%s/refs", m->path), *head = xasprintf("%s/HEAD", m->path);
        struct dirent **entries = NULL;

        /* If we are killed half-way, the next run sees damage and carries on. */
        m->record.pack_bytes = UINT64_MAX;
        m->is_fresh = false;
        int r = begin_change(m, error);
        if (r < 0)
                return r;

        r = make_directory(kept, 0755);
        for (int n = scandir(packs, &entries, NULL, NULL); n > 0; free(entries[--n])) {
                const char *name = entries[n - 1]->d_name;
                _cleanup_free_ char *from = xasprintf("%s/%s", packs, name),
                                    *to = xasprintf("%s/%s", kept, name);

                /* One that is there already has the same content, and may be the sounder copy. */
                if (r >= 0 && startswith(name, "pack-"))
                        r = errno_result(access(to, F_OK) >= 0 ? unlink(from) : rename(from, to));
        }
        free(entries);

        if (r >= 0)
                r = remove_tree(head);
        if (r >= 0)
                r = remove_tree(refs);
        if (r < 0)
                return error_set_errno(error, r, "Cannot repair %s: %m. Check the node's disk.", m->path);
        return finish_change(m, error);
}

int mirror_open(Mirror *m, const char *path, Error *error) {
        _cleanup_free_ char *lock = xasprintf("%s.lock", path), *record = xasprintf("%s/record", path);

        *m = (Mirror) {
                .path = path, .git = bare_git(path, ERROR_WORKSPACE_FAILED), .lock_fd = -1, .record_fd = -1
        };

        int r = make_directory(path, 0755);
        if (r >= 0)
                r = m->record_fd = errno_result(open(record, O_RDWR | O_CREAT | O_CLOEXEC, 0644));
        if (r >= 0)
                r = m->lock_fd = errno_result(open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0644));
        if (r >= 0)
                r = errno_result(pread(m->record_fd, &m->record, sizeof(m->record), 0));

        uint64_t begun_before_us = m->record.begun;
        if (r >= 0)
                r = errno_result(TEMP_FAILURE_RETRY(flock(m->lock_fd, LOCK_EX)));
        if (r >= 0)
                r = errno_result(pread(m->record_fd, &m->record, sizeof(m->record), 0));
        if (r < 0)
                return error_set_errno(error, r, "Cannot open the mirror %s: %m. Check the node's disk.",
                                       path);

        m->is_fresh = m->record.refreshed > begun_before_us;
        if (m->record.begun != m->record.finished)
                (void) nftw(path, remove_leftover, 32, FTW_PHYS | FTW_ACTIONRETVAL);
        return pack_bytes(m) < m->record.pack_bytes ? salvage(m, error) : 0;
}

void mirror_done(Mirror *m) {
        git_done(&m->git);
        safe_close(m->record_fd);
        safe_close(m->lock_fd);
}

bool mirror_exists(const Mirror *m) {
        _cleanup_free_ char *head = xasprintf("%s/HEAD", m->path);

        return access(head, F_OK) >= 0;
}

static const char *upload_pack(const char *url) {
        return url[0] == '/' ? CHECKOUT_UPLOAD_PACK : "--quiet";
}

int mirror_fetch(Mirror *m, const char *url, const char *refspecs, Error *error) {
        _cleanup_strv_ char **arguments =
                strv_split("fetch --quiet --prune --no-tags --no-write-fetch-head --no-auto-gc", " ");
        _cleanup_strv_ char **list = strv_split(refspecs, " ");

        strv_add(&arguments, upload_pack(url));
        strv_add(&arguments, "--");
        strv_add(&arguments, url);
        STRV_FOREACH(refspec, list)
                strv_add(&arguments, *refspec);

        int r = begin_change(m, error);
        if (r < 0)
                return r;
        if (git_run(&m->git, (const char *const *) arguments, NULL, error) < 0)
                return explain(error, FETCH_REMEDY, "Cannot fetch %s", url);
        return finish_change(m, error);
}

/* A repository's hash function is fixed when it is made, so the origin is asked for its own first. */
static int create_for(Mirror *m, const char *url, Error *error) {
        _cleanup_free_ char *head = NULL;

        int r = bare_create(m->path, false, error);
        if (r >= 0 && GIT(&m->git, &head, error, "ls-remote", upload_pack(url), "--", url, "HEAD") < 0)
                return explain(error, FETCH_REMEDY, "Cannot fetch %s", url);
        return r >= 0 && strcspn(head, "\t") == 64 ? bare_create(m->path, true, error) : r;
}

static int fetch_everything(Mirror *m, const char *url, Error *error) {
        int r = mirror_exists(m) && m->record.pack_bytes > 0 ? 0 : create_for(m, url, error);

        /* As a pattern, HEAD may be missing. */
        return r < 0 ? r :
                       mirror_fetch(m, url,
                                    "+refs/heads/*:refs/heads/* +refs/tags/*:refs/tags/* "
                                    "+HEAD*:" ORIGIN_HEAD "*",
                                    error);
}

int mirror_refresh(Mirror *m, const char *url, Error *error) {
        Error ignored;

        if (m->is_fresh)
                return 0;

        int r = fetch_everything(m, url, error);
        if (r < 0 && GIT(&m->git, NULL, &ignored, "fsck", "--connectivity-only", "--no-dangling") < 0) {
                r = salvage(m, error);
                if (r >= 0)
                        r = fetch_everything(m, url, error);
        }
        if (r < 0)
                return r;

        m->record.refreshed = m->record.begun;
        return save_record(m, error);
}

int mirror_fetch_commit(Mirror *m, const char *url, const char *commit, Error *error) {
        _cleanup_free_ char *refspec = xasprintf("+%s:refs/commits/%s", commit, commit);

        return git_has_commit(&m->git, commit) ? 0 : mirror_fetch(m, url, refspec, error);
}

int mirror_take_bundle(Mirror *m, const char *file, Error *error) {
        int r = begin_change(m, error);

        if (r < 0)
                return r;
        if (bare_take_bundle(&m->git, file, NULL, NULL, error) < 0)
                return explain(error, "Spawn the agent again from a complete clone.",
                               "Cannot take in the hub's commits");
        return finish_change(m, error);
}
