#include <glob.h>

#include "agent/claude-session.h"
#include "agent/state.h"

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

void session_forget(const char *agent_id) {
        _cleanup_free_ char *transcript = find_transcript(agent_id);

        state_forget(STATE_SESSION);
        if (transcript)
                (void) unlink(transcript);
}
