/* A whole session of `nfltrctl mcp`, with no hub to reach. */

#include <sys/mman.h>

#include "base/fs.h"
#include "base/text.h"
#include "fuzz.h"
#include "nfltrctl/verbs.h"

static void check_message(const char *line) {
        _cleanup_json_ Json *message = NULL;
        Error error;

        assert(text_is_utf8(bytes_from_string(line)));
        assert(json_parse(bytes_from_string(line), &message, &error) >= 0);
        assert(json_string_is(message, "jsonrpc", "2.0"));
        assert(!!json_get(message, "result") + !!json_get(message, "error") +
                       !!json_get(message, "method") ==
               1);
}

void fuzz(Bytes input) {
        _cleanup_free_ char *directory = xasprintf("dir=%s", fuzz_directory());
        _cleanup_close_ int output = memfd_create("output", MFD_CLOEXEC);
        _cleanup_buffer_ Buffer said = {};
        Error error;

        assert(dup2(fuzz_file(input), STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0);
        assert(verb_mcp.run(&(Cli) { &verb_mcp, (char *[]) { directory, NULL } }, &error) == 0);
        assert(lseek(output, 0, SEEK_SET) == 0 && read_all(output, SIZE_MAX, &said) >= 0);

        _cleanup_strv_ char **lines = strv_split(buffer_string(&said), "\n");
        STRV_FOREACH(line, lines)
                check_message(*line);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("{'id':1,'method':'initialize','params':{'protocolVersion':'2025-06-18'}}\n{'id':'p','"
                      "method':'ping'}");
        fuzz_add_text("{'id':2,'method':'tools/"
                      "call','params':{'name':'wait_for_agents','arguments':{'agent_ids':['a']},"
                      "'_meta':{'progressToken':1}}}\n{'method':'notifications/"
                      "cancelled','params':{'requestId':2}}");
        fuzz_add_text(
                "{'id':3,'method':'tools/call','params':{'name':'spawn_agent','arguments':{'prompt':'p'}}}");
        fuzz_add_text("{'id':4,'method':'resources/subscribe','params':{'uri':'orch://hub/inbox'}}\n"
                      "{'id':5,'method':'resources/read','params':{'uri':'orch://hub/inbox'}}");
        fuzz_add_text("{'id':6,'method':'subscriptions/listen','params':{'_meta':{'io.modelcontextprotocol/"
                      "protocolVersion':"
                      "'2026-07-28'},'notifications':{'resourceSubscriptions':['orch://hub/inbox']}}}");
}
