#include "hub/hooks.h"
#include "base/proto.h"
#include "base/text.h"
#include "hub/engine-private.h"

#define UNREAD_PER_HOOK_MAX 1000
#define URL_SIZE_MAX 400
#define SEAL_AT ((RANDOM_ID_SIZE - 1) / 2)

static void derive(const Engine *e, const char *purpose, Bytes input, char ret[static KEY_HEX_SIZE]) {
        Key key = hkdf_sha256(&e->secret, purpose), digest = hmac_sha256(&key, input);

        hex_encode(KEY_BYTES(digest), ret);
}

void hook_secret(const Engine *e, const Hook *hook, char ret[static KEY_HEX_SIZE]) {
        derive(e, "nfltr hook secret v1", bytes_from_string(hook->id), ret);
}

static void seal_id(const Engine *e, char id[static RANDOM_ID_SIZE]) {
        char seal[KEY_HEX_SIZE];

        derive(e, "nfltr hook id v1", BYTES(id, SEAL_AT), seal);
        memcpy(id + SEAL_AT, seal, SEAL_AT);
}

bool hook_id_is_ours(const Engine *e, const char *id) {
        char sealed[RANDOM_ID_SIZE] = "";

        STRING_COPY(sealed, id);
        seal_id(e, sealed);
        return streq(sealed, id);
}

void hooks_may_have_room(Engine *e, const Hub *hub) {
        if (hub->n_hooks > 0)
                e->actions->hooks_changed(e->userdata);
}

int engine_find_hook(const Engine *e, const Hub *hub, const char *typed, Hook **ret, Error *error) {
        return FIND_SOURCE(&e->model.hooks, hub, "hook", typed, ret, error);
}

int engine_create_hook(Engine *e, Hub *hub, Json *definition, Hook **ret, Error *error) {
        char name[NAME_SIZE], id[RANDOM_ID_SIZE];

        if (name_normalize(json_get_string(definition, "name"), name) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A hook's name is " NAME_RULE ".");
        if (engine_find_hook(e, hub, name, ret, error) >= 0)
                return trigger_is_repeat((*ret)->definition, definition) ?
                               0 :
                               error_set(error, ERROR_ALREADY_EXISTS,
                                         "There is a hook %s already. Revoke it, or choose another name.",
                                         name);
        if (e->model.n_hooks >= HOOKS_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "A hub has at most %d hooks. Revoke one.",
                                 HOOKS_MAX);
        if (trigger_check(definition, error) < 0)
                return -EINVAL;

        random_id_make(id);
        seal_id(e, id);
        *ret = model_add_hook(&e->model, hub, name, id, definition);
        e->writes->save_hook(e->store, *ret, true);
        e->actions->hooks_changed(e->userdata);
        return 0;
}

void engine_revoke_hook(Engine *e, Hook *hook) {
        Hub *hub = hook->hub;

        e->writes->delete_hook(e->store, hook);
        model_remove_hook(&e->model, hook);
        serve_waiters(e, hub);
        e->actions->hooks_changed(e->userdata);
}

/* What the hub has to say of a hook has the number 0, which no delivery has. */
static void post_notice(Engine *e, const Hook *hook, const char *text, const Error *failure) {
        HubEvent event = { hook->hub, SOURCE_HOOK, .time = e->time_of_day };

        STRING_COPY(event.source, hook->name);
        post_event(e, &event, bytes_from_string(text), failure);
}

void engine_hook_registered(Engine *e, Hook *hook, const char *url) {
        _cleanup_free_ char *old = EXCHANGE(hook->url, text_line(bytes_from_string(url), URL_SIZE_MAX));
        _cleanup_free_ char *notice = xasprintf("The hook has moved. Point its sender at %s", hook->url);

        hook->is_registered = true;
        hook->is_restored = false;
        e->writes->save_hook(e->store, hook, false);
        if (!isempty(old) && !streq(old, hook->url))
                post_notice(e, hook, notice, NULL);
}

void engine_hook_refused(Engine *e, Hook *hook, const Error *why) {
        post_notice(e, hook, "The hook has ended.", why);
        engine_revoke_hook(e, hook);
}

void engine_hook_missing(Engine *e, Hook *hook) {
        /* Making it again could bring a leaked secret back to life. */
        if (hook->is_restored)
                return engine_hook_refused(e, hook,
                                           &(Error) { ERROR_NOT_FOUND,
                                                      "The hub was restored from a backup, and the relay no "
                                                      "longer has this hook. Create it again." });

        /* Another relay has its own numbers. */
        hook->cursor = 0;
        hook->is_registered = false;
        e->writes->save_hook(e->store, hook, false);
}

size_t hook_room(const Engine *e, const Hook *hook) {
        if (hook->hub->n_inbox >= UNREAD_MAX || agent_is_at_work(e, hook->last_agent_id))
                return 0;
        return UNREAD_PER_HOOK_MAX -
               MIN(hub_count_unread(hook->hub, SOURCE_HOOK, hook->name), (size_t) UNREAD_PER_HOOK_MAX);
}

/* GitHub's default is a form whose one field holds the JSON. */
static Bytes body_of(const Hook *hook, const Mailbox__Envelope *envelope, char **ret_decoded) {
        static const char field[] = "payload=";
        Bytes body = bytes_head(proto_bytes(envelope->payload), HOOK_BODY_SIZE_MAX);

        if (!hook_is_github(hook) || body.size < strlen(field) ||
            memcmp(body.data, field, strlen(field)) != 0)
                return body;

        *ret_decoded = xstrndup((const char *) body.data + strlen(field), body.size - strlen(field));
        for (char *plus = *ret_decoded; (plus = strchr(plus, '+'));)
                *plus = ' ';
        percent_decode(*ret_decoded);
        return bytes_from_string(*ret_decoded);
}

static bool has_value(Json *document, const char *path, const char *wanted) {
        _cleanup_strv_ char **keys = strv_split(path, ".");

        STRV_FOREACH(key, keys)
                document = json_get(document, *key);
        return document && streq(json_object_get_string(document), wanted);
}

static bool matches(const Hook *hook, const char *type, Bytes body) {
        Json *types = json_get(hook->definition, "types"), *match = json_get(hook->definition, "match");
        _cleanup_json_ Json *document = NULL;
        bool is_wanted = json_length(types) == 0;
        Error ignored;

        for (size_t i = 0; i < json_length(types); i++)
                is_wanted |= strcaseeq(json_object_get_string(json_at(types, i)), type);
        if (!is_wanted || !match)
                return is_wanted;

        (void) json_parse(text_skip_bom(body), &document, &ignored);
        json_object_object_foreach(match, path, value)
                if (!has_value(document, path, json_object_get_string(value)))
                        return false;
        return true;
}

/* Returns whether it was wanted. */
static bool take_envelope(Engine *e, Hook *hook, const Mailbox__Envelope *envelope) {
        HubEvent event = { hook->hub, SOURCE_HOOK, .time = envelope->received_unix_usec };
        _cleanup_free_ char *decoded = NULL;
        Bytes body = body_of(hook, envelope, &decoded);

        hook->cursor = envelope->seq;
        hook->n_dropped += envelope->dropped_before;
        if (name_is_valid(envelope->event))
                STRING_COPY(event.type, envelope->event);

        /* GitHub greets a new hook, which is not worth an agent. */
        if (!matches(hook, event.type, body) ||
            (streq(event.type, "ping") && json_get(hook->definition, "prompt"))) {
                hook->n_unmatched++;
                return false;
        }

        STRING_COPY(event.source, hook->name);
        event.number = ++hook->n_runs;
        event.n_dropped = EXCHANGE(hook->n_dropped, 0);
        (void) trigger_spawn(e, hook->definition, &event, body, hook->last_agent_id);
        return true;
}

void engine_hook_pulled(Engine *e, Hook *hook, const Mailbox__PullResponse *response) {
        size_t room = hook_room(e, hook);
        uint64_t before = hook->cursor;

        for (size_t i = 0;
             i < response->n_envelopes && room > 0 && !agent_is_at_work(e, hook->last_agent_id); i++)
                if (response->envelopes[i]->seq > hook->cursor)
                        room -= take_envelope(e, hook, response->envelopes[i]);

        if (EXCHANGE(hook->is_restored, false) || hook->cursor != before)
                e->writes->save_hook(e->store, hook, false);
}
