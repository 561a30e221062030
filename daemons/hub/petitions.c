#include "hub/petitions.h"
#include "base/node-config.h"
#include "base/proto.h"
#include "base/text.h"
#include "hub/engine-private.h"
#include "net/grant.h"

#define PER_HUB_ID_MAX 32
#define PER_NODE_MAX 64
#define WAIT_DEFAULT USEC_PER_DAY
#define WAIT_MAX (7 * USEC_PER_DAY)
#define REASON_SIZE_MAX 1000
/* The clock may be set meanwhile. */
#define CHECK_INTERVAL USEC_PER_MINUTE

static const char *const kind_names[] = { "question", "grant", "command" };
/* Where the owner's requests are remembered. No hub id can have this name. */
static const Hub of_owner = { "(owner)" };

static const char *field(const Petition *p, const char *key) {
        return strempty(json_get_string(p->shown, key));
}

static usec_t expiry(const Petition *p) {
        return json_get_unsigned(p->shown, "expires_unix_ms") * USEC_PER_MSEC;
}

Key petition_digest(const Petition *p) {
        return sha256(bytes_from_string(json_format(p->shown)));
}

Json *view_petition(const Petition *p) {
        Key digest = petition_digest(p);
        char hex[KEY_HEX_SIZE];
        Json *view = NULL;

        must_succeed(json_object_deep_copy(p->shown, &view, NULL) >= 0);
        hex_encode(KEY_BYTES(digest), hex);
        json_set_string(view, "digest", hex);
        return view;
}

Petition *model_add_petition(Model *model, Json *shown) {
        PetitionKind kind = 0;

        while (kind < ELEMENTSOF(kind_names) && !json_string_is(shown, "kind", kind_names[kind]))
                kind++;
        if (kind == ELEMENTSOF(kind_names) || !name_is_valid(strempty(json_get_string(shown, "hub_id"))))
                return NULL;

        Petition *p = new0(Petition, 1);

        *p = (Petition) { model_ensure_hub(model, json_get_string(shown, "hub_id")), .kind = kind,
                          .shown = json_object_get(shown) };
        STRING_COPY(p->id, field(p, "id"));
        TAILQ_INSERT_TAIL(&model->petitions, p, link);
        model->n_petitions++;
        p->hub->n_questions += kind != PETITION_COMMAND;
        return p;
}

void model_remove_petition(Model *model, Petition *p) {
        TAILQ_REMOVE(&model->petitions, p, link);
        model->n_petitions--;
        p->hub->n_questions -= p->kind != PETITION_COMMAND;
        json_object_put(p->shown);
        free(p->verdict);
        free(p->comment);
        free(p);
}

static void announce(Engine *e, const Petition *p, const char *outcome) {
        if (e->actions->petitioned)
                e->actions->petitioned(e->userdata, p, outcome);
}

static Json *begin_petition(const Engine *e, const Hub *hub, PetitionKind kind, Bytes text, usec_t wait) {
        Json *shown = json_new_object();
        char id[AGENT_ID_SIZE];

        agent_id_make(id);
        id[0] = 'q';
        json_set_string(shown, "id", id);
        json_set_string(shown, "kind", kind_names[kind]);
        json_set_string(shown, "hub_id", hub->id);
        json_set(shown, "text", json_new_text(text));
        json_set_unsigned(shown, "created_unix_ms", e->time_of_day / USEC_PER_MSEC);
        json_set_unsigned(shown, "expires_unix_ms", (e->time_of_day + MIN(wait, WAIT_MAX)) / USEC_PER_MSEC);
        return shown;
}

static const Petition *file_petition(Engine *e, Json *shown) {
        Petition *p = model_add_petition(&e->model, shown);

        e->writes->save_petition(e->store, p);
        tick_by(e, e->now);
        announce(e, p, NULL);
        return p;
}

static void drop_petition(Engine *e, Petition *p) {
        e->writes->delete_petition(e->store, p);
        model_remove_petition(&e->model, p);
}

static void post_from_owner(Engine *e, Hub *hub, const char *source, const char *type, Bytes text) {
        HubEvent event = { hub, SOURCE_OWNER, .time = e->time_of_day };

        STRING_COPY(event.source, source);
        STRING_COPY(event.type, type);
        post_event(e, &event, text, NULL);
}

static void conclude(Engine *e, Petition *p, const char *outcome, Bytes text) {
        if (p->kind != PETITION_COMMAND)
                post_from_owner(e, p->hub, p->id, outcome, text);
        if (petition_is_open(p))
                announce(e, p, outcome);

        Hub *hub = p->hub;

        drop_petition(e, p);
        serve_waiters(e, hub);
}

int engine_petition(Engine *e, Hub *hub, PetitionKind kind, Json *arguments,
                    char ret_id[static AGENT_ID_SIZE], Error *error) {
        const char *request_id = json_get_string(arguments, "request_id");
        Bytes text = json_get_bytes(arguments, kind == PETITION_GRANT ? "prompt" : "question");
        char machine[NAME_SIZE] = "";
        PastRequest request;

        if (text_trim(text).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "There is nothing for the owner to read.");
        if (kind == PETITION_GRANT && (name_normalize(json_get_string(arguments, "machine"), machine) < 0 ||
                                       !model_node(&e->model, machine)))
                return error_set(error, ERROR_NOT_FOUND,
                                 "There is no such node. list_nodes has their names.");

        int r = recall_request(e, hub, request_id, sha256(bytes_from_string(json_format(arguments))),
                               &request, error);
        if (r < 0)
                return r;
        if (r == 0 && (hub->n_questions >= PER_HUB_ID_MAX || e->model.n_petitions >= PETITIONS_MAX))
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "Too much waits for the owner already. Wait for an answer.");

        if (r == 0) {
                _cleanup_json_ Json *shown = begin_petition(
                        e, hub, kind, text,
                        json_get_unsigned(arguments, "timeout_ms") * USEC_PER_MSEC ?: WAIT_DEFAULT);

                if (kind == PETITION_GRANT) {
                        json_set_string(shown, "machine", machine);
                        json_set_string(shown, "reason", json_get_string(arguments, "reason"));
                }
                STRING_COPY(request.agent_id, file_petition(e, shown)->id);
                remember_request(e, hub, request_id, &request);
        }

        string_copy(ret_id, AGENT_ID_SIZE, request.agent_id);
        return 0;
}

static void send_verdict(Engine *e, const Turn *turn, const char *ask_id, const char *hex,
                         const char *comment) {
        Channel__Verdict message = CHANNEL__VERDICT__INIT;
        Worker__Verdict verdict = WORKER__VERDICT__INIT;
        uint8_t signature[SIGNATURE_SIZE];

        if (!turn || !turn->node || !turn->node->is_connected)
                return;

        verdict.id = (char *) ask_id;
        verdict.comment = (char *) comment;
        if (hex_decode(hex, signature, sizeof(signature)) >= 0)
                verdict.signature = proto_field(BYTES_OF(signature));
        message.turn_id = (char *) turn->id;
        message.verdict = &verdict;
        e->actions->send(e->userdata, turn->node, MESSAGE(VERDICT, verdict, &message));
}

void send_verdicts(Engine *e, const Turn *turn) {
        const Petition *p;

        TAILQ_FOREACH(p, &e->model.petitions, link)
                if (p->verdict && streq(field(p, "turn_id"), turn->id))
                        send_verdict(e, turn, field(p, "ask_id"), p->verdict, p->comment);
}

static bool is_showable(const char *text, size_t size_max) {
        return strlen(text) <= size_max && text_is_utf8(bytes_from_string(text));
}

void take_ask(Engine *e, Turn *turn, const Worker__Ask *ask) {
        size_t n_of_turn = 0, n_of_node = 0;
        const Petition *p;

        if (turn->state == TURN_ENDED || !name_is_valid(ask->id))
                return;

        TAILQ_FOREACH(p, &e->model.petitions, link) {
                n_of_turn += streq(field(p, "turn_id"), turn->id);
                n_of_node += p->kind == PETITION_COMMAND && streq(field(p, "machine"), turn->node->name);
        }
        if (n_of_turn >= ASKS_PER_TURN_MAX || n_of_node >= PER_NODE_MAX ||
            e->model.n_petitions >= PETITIONS_MAX || !is_showable(ask->tool, ASKED_TOOL_SIZE_MAX) ||
            !is_showable(ask->input, PETITION_SIZE_MAX))
                return send_verdict(e, turn, ask->id, "", "The hub cannot show this to the owner now.");

        _cleanup_json_ Json *shown = begin_petition(e, turn->agent->hub, PETITION_COMMAND,
                                                    bytes_from_string(ask->input), ask->wait_usec);
        _cleanup_free_ char *reason = text_line(bytes_from_string(ask->reason), REASON_SIZE_MAX);

        json_set_string(shown, "machine", turn->node->name);
        json_set_string(shown, "reason", reason);
        json_set_string(shown, "agent_id", turn->agent->id);
        json_set_string(shown, "tool", ask->tool);
        json_set_string(shown, "turn_id", turn->id);
        json_set_string(shown, "ask_id", ask->id);
        (void) file_petition(e, shown);
}

void forget_asks(Engine *e, const Turn *turn, const char *ask_id) {
        TAILQ_FOREACH_SAFE(p, &e->model.petitions, link)
                if (streq(field(p, "turn_id"), turn->id) && (!ask_id || streq(field(p, "ask_id"), ask_id))) {
                        if (petition_is_open(p))
                                announce(e, p, "expired");
                        drop_petition(e, p);
                }
}

void expire_petitions(Engine *e) {
        /* A verdict outlasts the wait that the hub knows of, since the node's clock decides. */
        TAILQ_FOREACH_SAFE(p, &e->model.petitions, link)
                if (petition_is_open(p) && expiry(p) <= e->time_of_day)
                        conclude(e, p, "expired", bytes_from_string(""));
                else if (petition_is_open(p))
                        tick_by(e, e->now + MIN(expiry(p) - e->time_of_day, CHECK_INTERVAL));
}

int engine_find_petition(const Engine *e, const char *id, Petition **ret, Error *error) {
        TAILQ_FOREACH(*ret, &e->model.petitions, link)
                if (streq((*ret)->id, id) && petition_is_open(*ret) && expiry(*ret) > e->time_of_day)
                        return 0;
        return error_set(error, ERROR_NOT_FOUND,
                         "Nothing of that id waits for the owner. It has been answered, or has expired.");
}

/* Returns 1 if the owner has said just this already. */
static int begin_reply(Engine *e, const char *id, Key digest, Petition **ret, Error *error) {
        PastRequest past;
        Error ignored;

        return recall_request(e, &of_owner, id, digest, &past, &ignored) > 0 ?
                       1 :
                       engine_find_petition(e, id, ret, error);
}

static int check_text(Bytes text, Error *error) {
        if (text_trim(text).size == 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "The text is empty.");
        return text.size > OWNER_TEXT_SIZE_MAX ?
                       error_set(error, ERROR_LIMIT_EXCEEDED, "The text has at most 16 KiB.") :
                       0;
}

int engine_answer(Engine *e, const char *id, Bytes text, Error *error) {
        PastRequest request = { .digest = sha256(text) };
        Petition *p = NULL;
        int r;

        if ((r = check_text(text, error)) < 0 || (r = begin_reply(e, id, request.digest, &p, error)) != 0)
                return MIN(r, 0);
        if (p->kind != PETITION_QUESTION)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "That is no question. Use `nfltrctl approve %s`.", p->id);

        remember_request(e, &of_owner, id, &request);
        conclude(e, p, "answer", text_trim(text));
        return 0;
}

/* The node has the last word. But it takes a bad approval for a denial, which the owner cannot take back. */
static int check_approver(const Engine *e, const Petition *p, const char *proof, Error *error) {
        const Node *node = model_node(&e->model, field(p, "machine"));
        const Channel__Offer *offer = node ? node->offer : NULL;
        Key key;

        if (!offer || (!offer->distrusts_owner &&
                       petition_is_signed_by(&e->fleet_key, p->shown, proof, &e->fleet_key)))
                return 0;
        for (size_t i = 0; i < MIN(offer->n_approvers, (size_t) APPROVERS_MAX); i++)
                if (PROTO_COPY(key.bytes, offer->approvers[i]) &&
                    petition_is_signed_by(&e->fleet_key, p->shown, proof, &key))
                        return 0;

        return error_set(
                error, ERROR_APPROVAL_REFUSED,
                "The node %s does not trust the key that signed, so this still waits. Use `nfltrctl "
                "approve --key` with one that its ApprovalPublicKey= names.",
                node->name);
}

int engine_decide(Engine *e, const char *id, const Decision *d, Error *error) {
        PastRequest request = { .digest = hmac_sha256(&d->digest, BYTES(&d->approves, 1)) };
        Petition *p = NULL;

        int r = begin_reply(e, id, request.digest, &p, error);
        if (r != 0)
                return MIN(r, 0);

        Key digest = petition_digest(p);

        if (p->kind == PETITION_QUESTION)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "That is a question. Use `nfltrctl answer %s`.", p->id);
        if (!key_equal(&digest, &d->digest))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The decision is about something else. Look again.");
        if (strlen(strempty(d->signature)) > GRANT_TEXT_SIZE_MAX)
                return error_set(error, ERROR_INVALID_ARGUMENT, "That is no signature.");

        _cleanup_free_ char *comment =
                text_line(bytes_from_string(d->approves ? "" : strempty(d->comment)), REASON_SIZE_MAX);
        _cleanup_free_ char *proof = !d->approves ? xstrdup("") :
                                     !isempty(d->signature) ?
                                                    xstrdup(d->signature) :
                                                    petition_sign(&e->approver_key, &e->fleet_key, p->shown,
                                                                  e->time_of_day + GRANT_TTL_DEFAULT);
        const char *outcome = d->approves ? "approved" : "denied";

        if (d->approves && (r = check_approver(e, p, proof, error)) < 0)
                return r;

        remember_request(e, &of_owner, id, &request);
        if (p->kind == PETITION_GRANT) {
                conclude(e, p, outcome, bytes_from_string(d->approves ? proof : comment));
                return 0;
        }

        p->verdict = TAKE_PTR(proof);
        p->comment = TAKE_PTR(comment);
        e->writes->save_petition(e->store, p);
        announce(e, p, outcome);
        send_verdict(e, model_turn(&e->model, field(p, "turn_id")), field(p, "ask_id"), p->verdict,
                     p->comment);
        return 0;
}

int engine_instruct(Engine *e, Hub *hub, Bytes text, const char *request_id, Error *error) {
        PastRequest request;
        int r;

        if ((r = check_text(text, error)) < 0 ||
            (r = recall_request(e, hub, request_id, sha256(text), &request, error)) != 0)
                return MIN(r, 0);
        if (hub->n_inbox >= UNREAD_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED, "Nobody reads the hub id %s.", hub->id);

        remember_request(e, hub, request_id, &request);
        post_from_owner(e, hub, "owner", "message", text_trim(text));
        return 1;
}
