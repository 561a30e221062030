/* Claude Code's settings.json, as install-hook changes it. */

#include "fuzz.h"
#include "nfltrctl/install-hook.h"

#define COMMAND "'/usr/bin/nfltrctl' 'wake-hook'"

static unsigned count(Json *settings, bool ours) {
        Json *groups = json_get(json_get(settings, "hooks"), "Stop");
        unsigned n = 0;

        for (size_t i = 0; i < json_length(groups); i++) {
                Json *hooks = json_get(json_at(groups, i), "hooks");

                for (size_t j = 0; j < json_length(hooks); j++)
                        n += ours == !!strstr(strempty(json_get_string(json_at(hooks, j), "command")),
                                              "/nfltrctl' 'wake-hook'");
        }
        return n;
}

/* Ours is there once or not at all, the user's stay, and a second installation changes nothing. */
void fuzz(Bytes input) {
        _cleanup_json_ Json *settings = NULL, *hook = json_new_object();
        Error error;

        if (hook_settings_parse("settings.json", input, &settings, &error) < 0)
                return;

        unsigned n_foreign = count(settings, false);
        json_set_string(hook, "command", COMMAND);
        hook_settings_set(settings, hook);
        assert(count(settings, true) == 1 && count(settings, false) == n_foreign);

        _cleanup_free_ char *installed = xstrdup(json_format(settings));
        hook_settings_set(settings, hook);
        assert(streq(installed, json_format(settings)));

        hook_settings_set(settings, NULL);
        assert(count(settings, true) == 0 && count(settings, false) == n_foreign);
}

#define OURS "{\"command\":\"" COMMAND "\"}"
#define OLD "{\"command\":\"'/opt/nfltrctl' 'wake-hook'\"}"

void fuzz_make_seeds(void) {
        fuzz_add_text("{'model':'m','hooks':{'Stop':[null,{'hooks':[1,{'command':'true'}]}],'Other':[]}}");
        fuzz_add_text("{'hooks':{'Stop':null}}");
        fuzz_add_seed(bytes_from_string("{\"hooks\":{\"Stop\":[{\"hooks\":[" OLD "," OLD
                                        "]},{\"hooks\":[" OURS ",{}," OURS "]}]}}"));
}
