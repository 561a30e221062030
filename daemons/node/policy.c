#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tool-policy.h"
#include "node/policy.h"

#define KEY_FILE_SIZE_MAX (16 * KIB)

static bool is_within(const char *path, const char *directory) {
        _cleanup_free_ char *real = directory ? realpath(directory, NULL) : NULL;

        return path && real && path_below(real, path);
}

/* Whoever can write the file, or a link to it, sets the policy at the next reload. */
static bool agents_reach(const NodeConfig *config, const char *path) {
        _cleanup_free_ char *real = realpath(path, NULL);
        bool reach = is_within(path, config->workspace) || is_within(real, config->workspace);

        STRV_FOREACH(directory, config->read_write_paths)
                reach |= is_within(path, *directory) || is_within(real, *directory);
        return reach;
}

static int check_place(const NodeConfig *config, const char *path, Error *error) {
        if (agents_reach(config, path))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s lies in Workspace= or ReadWritePaths=, where an agent could rewrite it. "
                        "Keep it beside node.conf.",
                        path);
        return 0;
}

static int read_public_key(const char *path, Key *ret, Error *error) {
        _cleanup_buffer_ Buffer text = {};

        int r = read_file(path, KEY_FILE_SIZE_MAX, &text);
        if (r < 0)
                return error_set_full(error, ERROR_INVALID_ARGUMENT, r,
                                      "Cannot read the approver's key %s: %m.", path);

        Bytes pem = text_trim(buffer_bytes(&text));
        BIO *input = must(BIO_new_mem_buf(pem.data, (int) pem.size));
        /* The empty passphrase keeps OpenSSL from asking for one. */
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = PEM_read_bio_PUBKEY(input, NULL, NULL, (char *) "");

        BIO_free(input);
        ERR_clear_error();
        if (!key || strstr(buffer_string(&text), "PRIVATE KEY") || ed25519_get_public(key, ret) < 0)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s must hold an Ed25519 public key in PEM, and no private one. `openssl pkey "
                        "-pubout` writes that.",
                        path);
        return 0;
}

static int load_approvers(const NodeConfig *config, Policy *policy, Error *error) {
        policy->owner_approves = !config->approval_keys;
        policy->approvers = new0(Key, strv_length(config->approval_keys));

        STRV_FOREACH(value, config->approval_keys) {
                if (strcaseeq(*value, "owner")) {
                        policy->owner_approves = true;
                        continue;
                }

                Key *key = &policy->approvers[policy->n_approvers++];
                if (hex_decode(*value, key->bytes, KEY_SIZE) < 0 &&
                    (check_place(config, *value, error) < 0 || read_public_key(*value, key, error) < 0))
                        return -EINVAL;
        }
        return 0;
}

static void warn_of_gaps(const NodeConfig *config) {
        _cleanup_free_ char *gap = node_config_describe_unpoliced(config);

        if (gap)
                log_warning("%s", gap);
        for (size_t i = 0; i < config->n_repositories; i++)
                if (config->repositories[i].trusts_settings)
                        log_warning("TrustSettings= of %s has no effect, since there is a tool policy.",
                                    config->repositories[i].pattern);
}

int policy_load(const NodeConfig *config, Policy *ret, Error *error) {
        _cleanup_(policy_done) Policy policy = {};
        const char *path = config->tool_policy_file;

        if (load_approvers(config, &policy, error) < 0 ||
            (path &&
             (check_place(config, path, error) < 0 || tool_policy_read(path, &policy.rules, error) < 0)))
                return -EINVAL;
        if (path)
                warn_of_gaps(config);

        policy = EXCHANGE(*ret, policy);
        return 0;
}

void policy_done(Policy *policy) {
        free(policy->rules);
        free(policy->approvers);
}
