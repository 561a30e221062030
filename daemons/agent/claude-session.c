#include <glob.h>
#include <sys/stat.h>

#include "agent/claude-session.h"
#include "agent/state.h"
#include "base/fs.h"

#define STATE_SESSION "session"

char *session_uuid(const char *agent_id, unsigned turn, unsigned number) {
        return xasprintf("%08x-%04x-4000-8000-%s", turn, number, agent_id + !isempty(agent_id));
}

static char *find_transcript(const char *agent_id) {
        _cleanup_free_ char *id = session_uuid(agent_id, 0, 0);
        _cleanup_free_ char *pattern =
                xasprintf("%s/.claude/projects/*/%s.jsonl", strempty(getenv("HOME")), id);
        glob_t found = {};

        char *path = glob(pattern, 0, NULL, &found) == 0 ? xstrdup(found.gl_pathv[0]) : NULL;
        globfree(&found);
        return path;
}

int session_find(const char *agent_id, Error *error) {
        _cleanup_free_ char *transcript = find_transcript(agent_id);

        if (transcript || !state_has(STATE_SESSION))
                return !!transcript;

        state_forget(STATE_SESSION);
        return error_set(error, ERROR_SESSION_LOST, SESSION_LOST_MESSAGE);
}

void session_remember(const char *agent_id, bool model_spoke) {
        _cleanup_free_ char *transcript = find_transcript(agent_id);

        if (transcript || model_spoke)
                (void) state_write(STATE_SESSION, bytes_from_string(""));
}

int session_reset_configuration(const char *directory) {
        static const char *const kept[] = { "plans", "projects", "tasks", "todos", NULL };
        _cleanup_strv_ char **names = NULL;
        struct stat st;

        /* What a link leads to is not ours to delete. */
        if (lstat(directory, &st) < 0 || !S_ISDIR(st.st_mode))
                return remove_tree(directory);

        int r = list_directory(directory, &names);
        STRV_FOREACH(name, names) {
                _cleanup_free_ char *path = xasprintf("%s/%s", directory, *name);

                if (r >= 0 && !strv_contains((char *const *) kept, *name))
                        r = remove_tree(path);
        }
        return r;
}

void session_forget(const char *agent_id) {
        _cleanup_free_ char *transcript = find_transcript(agent_id);

        state_forget(STATE_SESSION);
        if (transcript)
                (void) unlink(transcript);
}
