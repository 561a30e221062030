#include "base/hub-tools.h"
#include "fuzz.h"
#include "hub/constraints.h"

/* Constraints that a spawn accepts are stored as text, and a hub that cannot load them does not start. */
static void check_constraints(Json *json) {
        _cleanup_(constraints_done) Constraints given = {}, loaded = {};
        _cleanup_json_ Json *stored = NULL;
        _cleanup_buffer_ Buffer why = {};
        Error error;

        if (constraints_init(&given, json, &error) < 0)
                return;

        (void) constraints_fit(&given, "n", &(Channel__Offer) CHANNEL__OFFER__INIT, &why);
        assert(json_parse(bytes_from_string(json_format(given.json)), &stored, &error) >= 0);
        assert(constraints_init(&loaded, stored, &error) >= 0);
        assert(loaded.timeout == given.timeout && loaded.budget.max_tokens == given.budget.max_tokens);
}

void fuzz(Bytes input) {
        for (ToolId tool = 0; tool < _TOOL_MAX; tool++) {
                _cleanup_json_ Json *arguments = NULL;
                Error error;

                if (json_parse(input, &arguments, &error) < 0)
                        return;
                if (schema_check(hub_tools[tool].input, arguments, &error) >= 0)
                        check_constraints(json_get(arguments, "constraints"));
        }
}

void fuzz_make_seeds(void) {
        fuzz_add_text("{'prompt':'p','request_id':null,'constraints':{'machine':'N','labels':{'flavor':'"
                      "shell','a':'\\u00e9'},"
                      "'timeout_ms':'1e3','budget':{'max_tokens':9,'max_usd':0.5}}}");
        fuzz_add_text("{'agent_ids':['a'],'ack':'[1]','timeout_ms':0}");
        fuzz_add_text("{'agent_id':'a','part':'log','offset':1}");
}
