#pragma once

#include "hub/engine.h"

/* What waits for the owner, and what the owner says. The callers of the second half have made sure that it
 * is the owner who speaks. */

#define PETITIONS_MAX 256
#define OWNER_TEXT_SIZE_MAX (16 * KIB)

typedef enum PetitionKind {
        PETITION_QUESTION,
        PETITION_GRANT,
        PETITION_COMMAND,
} PetitionKind;

/* Model.petitions has them, oldest first. */
struct Petition {
        Hub *hub;
        char id[AGENT_ID_SIZE];
        PetitionKind kind;
        /* All that the owner is shown, which never changes: id, kind, hub_id, text, created_unix_ms and
         * expires_unix_ms. A grant has machine and reason too, and its text is the prompt. A command has
         * those and agent_id, tool, turn_id and ask_id, and its text is the tool's input as JSON. None of it
         * is trusted. */
        Json *shown;
        /* NULL while it is open. Only a command stays beyond that, until its worker has heard: then this is
         * the approval's signature in hexadecimal, or empty. */
        char *verdict, *comment;
        TAILQ_ENTRY(Petition) link;
};

static inline bool petition_is_open(const Petition *p) {
        return !p->verdict;
}

/* Of all that is shown. */
Key petition_digest(const Petition *petition);
/* What is shown, and "digest" in hexadecimal. */
Json *view_petition(const Petition *petition);

/* For the store. It takes a reference to @shown, and gives NULL if that makes no sense. */
Petition *model_add_petition(Model *model, Json *shown);
void model_remove_petition(Model *model, Petition *petition);

/* From a session. @arguments have passed the schema of ask_owner or request_approval. */
int engine_petition(Engine *e, Hub *hub, PetitionKind kind, Json *arguments,
                    char ret_id[static AGENT_ID_SIZE], Error *error);

/* From the owner. Each names an open petition by its id, and is harmless to repeat. */
int engine_find_petition(const Engine *e, const char *id, Petition **ret, Error *error);
int engine_answer(Engine *e, const char *id, Bytes text, Error *error);

typedef struct Decision {
        /* As petition_digest() gave it when the owner looked. */
        Key digest;
        bool approves;
        /* Optional: what petition_sign() gave with another key. Without it the hub signs. */
        const char *signature;
        /* Optional, with a denial. */
        const char *comment;
} Decision;

int engine_decide(Engine *e, const char *id, const Decision *decision, Error *error);
/* A message for a hub id's inbox. A @request_id, which may be NULL, makes it harmless to repeat. Returns 0
 * for a repeat, and else 1. */
int engine_instruct(Engine *e, Hub *hub, Bytes text, const char *request_id, Error *error);

/* For the rest of the engine */

void take_ask(Engine *e, Turn *turn, const Worker__Ask *ask);
/* With a NULL @ask_id, all of the turn's. */
void forget_asks(Engine *e, const Turn *turn, const char *ask_id);
/* It is safe to repeat. */
void send_verdicts(Engine *e, const Turn *turn);
void expire_petitions(Engine *e);
