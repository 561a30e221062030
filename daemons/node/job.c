#include <sys/stat.h>

#include "base/credential.h"
#include "base/fs.h"
#include "node/job.h"

/* The first section that matches. */
static const RepositoryConfig *settings_for(const Manager *m, const Berth *berth) {
        static const RepositoryConfig none;
        const NodeConfig *config = &m->abilities.config;

        for (size_t i = 0; i < config->n_repositories && !isempty(berth->name); i++)
                if (repository_matches((char *[]) { config->repositories[i].pattern, NULL }, berth->name))
                        return &config->repositories[i];
        return &none;
}

bool berth_has_cache(const Manager *m, const Berth *berth) {
        return settings_for(m, berth)->has_cache && !isempty(berth->mirror);
}

static int add_file(Worker__Checkout *checkout, const char *setting, size_t *room, Error *error) {
        _cleanup_free_ char *source = xstrndup(setting, strcspn(setting, ":"));
        Worker__File *file = checkout->files[checkout->n_files++] = new0(Worker__File, 1);
        _cleanup_buffer_ Buffer content = {};
        struct stat st = {};

        worker__file__init(file);
        file->path = xstrdup(setting[strlen(source)] ? setting + strlen(source) + 1 : basename(source));

        int r = stat(source, &st) < 0 ? -errno :
                S_ISREG(st.st_mode)   ? read_file(source, *room, &content) :
                                        -EISDIR;
        if (r < 0)
                return negative(error_set_full(error, ERROR_SETUP_FAILED, r,
                                               "The node cannot read %s: %m. CopyFiles= takes files that "
                                               "its user can read, of 1 MiB together.",
                                               source));

        *room -= content.size;
        file->executable = st.st_mode & S_IXUSR;
        file->content.len = content.size;
        file->content.data = (uint8_t *) buffer_take_string(&content);
        return 0;
}

static int describe_checkout(const Manager *m, const Berth *berth, bool is_recovery, Worker__Checkout **ret,
                             Error *error) {
        const RepositoryConfig *settings = settings_for(m, berth);
        Worker__Checkout *checkout = *ret = new0(Worker__Checkout, 1);
        size_t room = COPIED_FILES_SIZE_MAX;

        worker__checkout__init(checkout);
        checkout->commit = xstrdup(berth->commit);
        checkout->shared = berth->is_shared;
        checkout->returns_edits = berth->returns_edits;
        checkout->trusts_settings = settings->trusts_settings;

        /* The operator's own checkout is set up as they left it. */
        if (berth->is_shared)
                return 0;

        checkout->setup_command = xstrdup(strempty(settings->setup_command));
        checkout->files = new0(Worker__File *, strv_length(settings->copy_files));
        /* A recovery goes ahead without a file: its path is enough to keep it out of the patch. */
        STRV_FOREACH(setting, settings->copy_files)
                if (add_file(checkout, *setting, &room, error) < 0 && !is_recovery)
                        return -EIO;
        return 0;
}

/* Returns the array that @job then points to. */
static char **make_monitor(Worker__Job *job, char *const *environment) {
        char **kept = NULL;

        STRV_FOREACH(entry, environment)
                if (!credential_may_be_in(*entry, environment))
                        strv_add(&kept, *entry);

        job->harness = WORKER__HARNESS__HARNESS_MONITOR;
        job->environment = kept;
        job->n_environment = strv_length(kept);
        return kept;
}

int job_pack(const Manager *m, const Turn *turn, const Berth *berth, const Channel__Dispatch *dispatch,
             const Worker__Outcome *recovery, Buffer *out, Error *error) {
        Worker__Task task = dispatch ? *dispatch->task : (Worker__Task) WORKER__TASK__INIT;
        _cleanup_proto_ Worker__Checkout *checkout = NULL;
        _cleanup_strv_ char **environment = NULL;
        Worker__Job job = WORKER__JOB__INIT;

        if (berth->has_checkout && describe_checkout(m, berth, recovery, &checkout, error) < 0)
                return -EIO;

        /* Fetching has used some of the time. */
        if (dispatch && dispatch->workspace && turn->entry.deadline > 0)
                task.timeout_usec = MAX(usec_until(turn->entry.deadline, m->ledger.now), (usec_t) 1);

        job.agent_id = (char *) turn->entry.agent_id;
        job.turn_id = (char *) turn->entry.turn_id;
        job.turn = turn->entry.number;
        job.task = &task;
        job.checkout = checkout;
        job.has_grant = dispatch && !isempty(dispatch->grant);
        job.recovery = (Worker__Outcome *) recovery;
        if (turn->entry.is_monitor)
                environment = make_monitor(&job, m->abilities.config.agent_environment);
        else
                abilities_configure_job(&m->abilities, dispatch ? dispatch->flavor : "shell", &job);
        frame_pack(out, &job);
        return 0;
}
