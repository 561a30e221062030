#include "node/preparation.h"
#include "base/fs.h"
#include "base/text.h"
#include "node/helper.h"

struct Preparation {
        Manager *manager;
        Turn *turn;
        const Channel__Workspace *workspace;
        Berth berth;
        PreparationHandler handler;
        void *userdata;
        Helper *helper;

        /* The bundles that the mirror lacks. The last file is the one that is arriving. */
        char **tips, **files;
        int fd;
        uint64_t offset;
};

static void set_mirror_key(Berth *berth, const char *kind, const char *owner, const char *name) {
        _cleanup_free_ char *identity = xasprintf("%s %s %s", kind, owner, name);
        Key hash = sha256(bytes_from_string(identity));

        hex_encode(BYTES(hash.bytes, RANDOM_ID_SIZE / 2), berth->mirror);
}

static bool are_commits(char *const *ids, size_t n) {
        for (size_t i = 0; i < n; i++)
                if (!commit_is_valid(ids[i]))
                        return false;
        return true;
}

int berth_plan(const Manager *m, const Turn *turn, const Channel__Workspace *w, Berth *ret, Error *error) {
        const char *checkout = m->offer->checkout;
        _cleanup_free_ char *name = isempty(w->url) ? NULL : repository_name(w->url);
        bool wants_checkout = isempty(w->commit) && (isempty(w->url) || (name && strcaseeq(name, checkout)));

        ret->is_shared = w->shared;
        ret->returns_edits = w->returns_edits;
        ret->has_checkout = true;

        if ((!isempty(w->ref) && !ref_is_valid(w->ref)) ||
            (!isempty(w->commit) && !(commit_is_valid(w->commit) && commit_is_valid(w->local_id) &&
                                      are_commits(w->tips, w->n_tips))))
                return error_set(error, ERROR_WORKSPACE_FAILED,
                                 "The workspace's ref or commit is malformed.");

        if (!w->shared && !isempty(w->commit)) {
                /* One hub's code is not another's to read. */
                set_mirror_key(ret, "local", turn->entry.hub_key, w->local_id);
                STRING_COPY(ret->name, w->name);
        } else if (!w->shared && name && repository_matches(m->abilities.config.allow_repos, name)) {
                _cleanup_free_ char *url = repository_url(w->url);

                set_mirror_key(ret, "remote", "", name);
                STRING_COPY(ret->name, name);
                STRING_COPY(ret->push_url, url);
        } else if (wants_checkout && !isempty(checkout)) {
                if (!w->shared)
                        set_mirror_key(ret, "checkout", "", m->abilities.config.workspace);
                STRING_COPY(ret->name, checkout);
        } else if (w->shared || !isempty(w->url))
                return error_set(error, ERROR_REPOSITORY_NOT_ALLOWED,
                                 "The node does not offer %.200s. Its operator can, with %s.",
                                 name ?: "that repository", w->shared ? "--workspace" : "--allow-repo");
        else
                ret->has_checkout = w->returns_edits;

        return !isempty(ret->mirror);
}

static void fail(Preparation *p, const char *message) {
        Error error;

        (void) error_set(&error, ERROR_WORKSPACE_FAILED, "%s", message);
        p->handler(NULL, &error, p->userdata);
}

static void fail_to_store(Preparation *p, int r) {
        Error error;

        (void) error_set_errno(&error, r, "The node cannot store the repository's bundle: %m");
        if (error.code != ERROR_STORAGE_FULL)
                error.code = ERROR_WORKSPACE_FAILED;
        p->handler(NULL, &error, p->userdata);
}

void preparation_resume(Preparation *p) {
        Channel__BundleRequest request = CHANNEL__BUNDLE_REQUEST__INIT;

        if (p->fd < 0 || !p->turn->patron->outlet.channel)
                return;

        request.turn_id = p->turn->entry.turn_id;
        request.tip = p->tips[strv_length(p->files) - 1];
        request.offset = p->offset;
        channel_send(p->turn->patron->outlet.channel, MESSAGE(BUNDLE_REQUEST, bundle_request, &request));
}

static void run_helper(Preparation *p);

static void next_bundle(Preparation *p) {
        size_t n = strv_length(p->files);

        p->fd = safe_close(p->fd);
        if (!p->tips[n])
                return run_helper(p);

        strv_take(&p->files,
                  xasprintf("%s/%s-%zu.bundle", p->manager->scratch_directory, p->turn->entry.turn_id, n));
        p->offset = 0;
        p->fd = open(p->files[n], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (p->fd < 0)
                return fail_to_store(p, -errno);
        preparation_resume(p);
}

void preparation_take_piece(Preparation *p, const Channel__BundlePiece *piece) {
        if (p->fd < 0 || piece->request->offset != p->offset ||
            !streq(piece->request->tip, p->tips[strv_length(p->files) - 1]))
                return;
        if (piece->data.len == 0)
                return next_bundle(p);

        p->offset += piece->data.len;

        int r = p->offset > BUNDLE_SIZE_MAX ? -EFBIG : write_all(p->fd, proto_bytes(piece->data));
        if (r < 0)
                return fail_to_store(p, r);
        preparation_resume(p);
}

static void on_reply(const Git__Reply *reply, void *userdata) {
        Preparation *p = userdata;
        Error error;

        p->helper = helper_free(p->helper);
        if (reply->disk_bytes > 0)
                mirror_note_size(p->manager, p->berth.mirror, reply->disk_bytes);

        if (!isempty(reply->reason)) {
                (void) error_set(&error, error_from_name(reply->reason), "%s", reply->error);
                p->handler(NULL, &error, p->userdata);
        } else if (commit_is_valid(reply->commit)) {
                STRING_COPY(p->berth.commit, reply->commit);
                p->handler(&p->berth, NULL, p->userdata);
        } else if (p->tips || reply->n_missing_tips == 0)
                fail(p, "The hub's bundles do not hold the commit. Spawn the agent again.");
        else {
                for (size_t i = 0; i < reply->n_missing_tips; i++)
                        strv_add(&p->tips, reply->missing_tips[i]);
                next_bundle(p);
        }
}

static void run_helper(Preparation *p) {
        const NodeConfig *config = &p->manager->abilities.config;
        _cleanup_free_ char *mirror = mirror_path(p->manager, p->berth.mirror);
        _cleanup_free_ char *origin = NULL;
        Git__Request request = GIT__REQUEST__INIT;

        request.operation = GIT__OPERATION__OPERATION_PREPARE;
        request.mirror = mirror;
        if (isempty(p->workspace->commit))
                request.url = isempty(p->berth.push_url) ? config->workspace : p->berth.push_url;
        else if (!startswith(p->berth.name, "local/"))
                request.origin = origin =
                        xasprintf("%s%s", p->berth.name[0] == '/' ? "file://" : "https://", p->berth.name);
        request.ref = p->workspace->ref;
        request.allowed = config->allow_repos;
        request.n_allowed = strv_length(config->allow_repos);
        request.commit = p->workspace->commit;
        request.tips = p->workspace->tips;
        request.n_tips = p->workspace->n_tips;
        request.bundles = p->files;
        request.n_bundles = strv_length(p->files);
        p->helper = helper_start(p->manager->daemon->event, &request, on_reply, p);
}

Preparation *preparation_start(Manager *m, Turn *turn, const Channel__Workspace *workspace,
                               const Berth *plan, PreparationHandler handler, void *userdata) {
        Preparation *p = new0(Preparation, 1);

        *p = (Preparation) { m, turn, workspace, *plan, handler, userdata, .fd = -1 };
        run_helper(p);
        return p;
}

Preparation *preparation_free(Preparation *p) {
        if (!p)
                return NULL;

        helper_free(p->helper);
        safe_close(p->fd);
        STRV_FOREACH(file, p->files)
                (void) unlink(*file);
        strv_free(p->files);
        strv_free(p->tips);
        return mfree(p);
}
