#include <openssl/pem.h>

#include "base/fs.h"
#include "base/parse.h"
#include "base/text.h"
#include "net/grant.h"
#include "nfltrctl/approve.h"
#include "nfltrctl/petitions.h"
#include "nfltrctl/prompt.h"

typedef struct Approver {
        Client hub;
        Json *listing;
        Key fleet_key;
        /* Without one, the hub signs. */
        bool has_key;
        Key key;
} Approver;

static void approver_done(Approver *a) {
        client_done(&a->hub);
        json_object_put(a->listing);
        explicit_bzero(&a->key, sizeof(a->key));
}

/* OpenSSL asks for a passphrase if the file has one. */
static int load_key(const char *path, Key *ret, Error *error) {
        _cleanup_buffer_ Buffer text = {};

        int r = read_file(path, 64 * KIB, &text);
        if (r < 0)
                return error_set_full(error, ERROR_INVALID_ARGUMENT, r, "Cannot read %s: %m", path);

        Bytes pem = text_trim(buffer_bytes(&text));
        BIO *bio = must(BIO_new_mem_buf(pem.size > 0 ? pem.data : (const uint8_t *) "", (int) pem.size));
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair = PEM_read_bio_PrivateKey(bio, NULL, NULL, NULL);

        BIO_free(bio);
        if (!pair || !EVP_PKEY_is_a(pair, "ED25519") ||
            EVP_PKEY_get_raw_private_key(pair, ret->bytes, &(size_t) { KEY_SIZE }) <= 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "%s has no Ed25519 private key, or its passphrase is wrong. `openssl "
                                 "genpkey -algorithm ed25519` makes one.",
                                 path);
        return 0;
}

static int approver_open(Approver *a, const Cli *cli, Error *error) {
        int r;

        a->has_key = cli_option(cli, "key");
        if ((a->has_key && (r = load_key(cli_option(cli, "key"), &a->key, error)) < 0) ||
            (r = client_open(&a->hub, cli, &hub_service, error)) < 0 ||
            (r = petitions_fetch(&a->hub, &a->listing, error)) < 0)
                return r;
        return hex_decode(strempty(json_get_string(a->listing, "fleet_key")), a->fleet_key.bytes, KEY_SIZE) <
                               0 ?
                       malformed_reply(error) :
                       0;
}

static int print_public_key(const Cli *cli, const Approver *a) {
        Key public_key = ed25519_public_of(&a->key);
        char hex[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(public_key), hex);
        cli_print_value(cli, "public_key", a->has_key ? hex : json_get_string(a->listing, "public_key"));
        return 0;
}

/* A key of our own signs what was shown here, whatever else the hub may hold. */
static int decide(const Cli *cli, Approver *a, Json *petition, bool approves, Error *error) {
        _cleanup_free_ char *comment =
                text_line(bytes_from_string(strempty(cli_option(cli, "comment"))), 1000);
        _cleanup_free_ char *signature =
                approves && a->has_key ? petition_sign(&a->key, &a->fleet_key, petition,
                                                       clock_now(CLOCK_REALTIME) + GRANT_TTL_DEFAULT) :
                                         NULL;

        int r = client_call(&a->hub, (Method) { "Decide" }, NULL, error, "ssbss",
                            json_get_string(petition, "id"), json_get_string(petition, "digest"), approves,
                            strempty(signature), comment);
        if (r >= 0 && !cli->json)
                print_note(approves ? "Approved." : "Denied.");
        return r;
}

static int ask(const Cli *cli, Approver *a, Json *petition, Error *error) {
        _cleanup_free_ char *line = prompt_line("Approve? y, n, or Enter for later: ");

        if (is_word(line, "yes") || is_word(line, "no"))
                return decide(cli, a, petition, is_word(line, "yes"), error);
        print_note("Left for later.");
        return 0;
}

int run_approve(const Cli *cli, Error *error) {
        bool approves = cli_option(cli, "yes"), denies = cli_option(cli, "deny");
        _cleanup_(approver_done) Approver a = {};
        _cleanup_json_ Json *petitions = NULL;
        int r;

        if ((approves || denies) && (!*cli->operands || approves == denies))
                return error_set(error, ERROR_INVALID_ARGUMENT, "Give one id, with either --yes or --deny.");
        if ((r = approver_open(&a, cli, error)) < 0)
                return r;
        if (cli_option(cli, "public-key"))
                return print_public_key(cli, &a);
        if ((r = petitions_select(a.listing, false, *cli->operands, &petitions, error)) < 0)
                return r;

        for (size_t i = 0; i < json_length(petitions) && r >= 0; i++) {
                if (!cli->json)
                        petition_print(json_at(petitions, i));
                if (approves || denies)
                        r = decide(cli, &a, json_at(petitions, i), approves, error);
                else if (!cli->json && isatty(STDIN_FILENO))
                        r = ask(cli, &a, json_at(petitions, i), error);
        }

        if (r >= 0 && cli->json)
                print_json(petitions);
        else if (json_length(petitions) == 0)
                print_note("Nothing waits for approval.");
        else if (r >= 0 && !approves && !denies && !isatty(STDIN_FILENO))
                print_note(
                        "Nothing is decided. Run this at a terminal, or give an id with --yes or --deny.");
        return MIN(r, 0);
}

int run_grant(const Cli *cli, Error *error) {
        _cleanup_(approver_done) Approver a = {};
        _cleanup_buffer_ Buffer raw = {}, prompt = {};
        _cleanup_free_ char *grant = NULL;
        usec_t ttl = GRANT_TTL_DEFAULT;
        char machine[NAME_SIZE], hash[KEY_HEX_SIZE];
        int r;

        if (cli_option(cli, "ttl") &&
            (parse_duration(cli_option(cli, "ttl"), &ttl) < 0 || ttl > GRANT_TTL_MAX))
                return error_set(error, ERROR_INVALID_ARGUMENT, "--ttl takes a duration of at most 24h.");
        if (name_normalize(cli->operands[0], machine) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "A machine's name is " NAME_RULE ".");
        if ((r = cli_read_operand(cli->operands[1], PROMPT_SIZE_MAX, "prompt", &raw, error)) < 0 ||
            (r = approver_open(&a, cli, error)) < 0)
                return r;

        /* As a spawn would send it. */
        text_append_utf8(&prompt, buffer_bytes(&raw));

        Key digest = sha256(buffer_bytes(&prompt));

        hex_encode(KEY_BYTES(digest), hash);
        if (a.has_key)
                grant = grant_make(&a.key, &a.fleet_key, machine, clock_now(CLOCK_REALTIME) + ttl, &digest);
        else if ((r = client_call_string(&a.hub, (Method) { "Grant" }, &grant, error, "sst", machine, hash,
                                         ttl)) < 0)
                return r;
        cli_print_value(cli, "grant", grant);
        return 0;
}
