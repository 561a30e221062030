#include "base/proto.h"
#include "base/text.h"
#include "hub/engine-private.h"

int trigger_check(Json *definition, Error *error) {
        _cleanup_(constraints_done) Constraints constraints = {};

        if (!json_get(definition, "prompt"))
                return json_get(definition, "constraints") ?
                               error_set(error, ERROR_INVALID_ARGUMENT, "Constraints need a prompt.") :
                               0;
        if (json_get(definition, "text") || text_trim(json_get_bytes(definition, "prompt")).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "Give a prompt that is not empty, or a text, but not both.");
        if (constraints_init(&constraints, json_get(definition, "constraints"), error) < 0)
                return -EINVAL;
        if (constraints.approval)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A grant is for one spawn, made now.");
        if (constraints.local_id || constraints.commit)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The repository must be a URL, since the spawn comes later.");
        return 0;
}

bool trigger_spawn(Engine *e, Json *definition, const HubEvent *event, Bytes text,
                   char ret_agent_id[static AGENT_ID_SIZE]) {
        Worker__Input input = WORKER__INPUT__INIT;
        Spawn spawn = { json_get_bytes(definition, "prompt"), json_get(definition, "constraints"),
                        .input = event->kind == SOURCE_HOOK ? &input : NULL };
        Error failure = {};

        input.data = proto_field(text);
        input.type = (char *) event->type;
        if (json_get(definition, "prompt") &&
            engine_spawn(e, event->hub, &spawn, ret_agent_id, &failure) >= 0)
                return true;

        post_event(e, event, text, &failure);
        return false;
}

bool trigger_is_repeat(Json *existing, Json *definition) {
        return !isempty(json_get_string(definition, "request_id")) &&
               json_object_equal(existing, definition);
}

bool agent_is_at_work(const Engine *e, const char *agent_id) {
        const Agent *agent = model_agent(&e->model, agent_id);

        return agent && agent_latest_turn(agent)->state != TURN_ENDED;
}
