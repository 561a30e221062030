#include "net/identity.h"
#include "base/fs.h"
#include "base/text.h"

#define IDENTITY_VERSION 1
#define IDENTITY_SIZE_MAX (4 * MIB)
#define REVOCATION_CONTEXT "nfltr revocation v1"

typedef struct Revocation {
        Trust__Revocation message;
        Key key;
        uint8_t signature[SIGNATURE_SIZE];
        char hex[KEY_HEX_SIZE];
} Revocation;

typedef struct RevocationText {
        char context[sizeof(REVOCATION_CONTEXT)];
        Key key;
} RevocationText;

/* The chain means nothing here. A channel or link checks its peer once the handshake has proved its key. */
static int accept_any(X509_STORE_CTX *store, void *userdata) {
        return 1;
}

static void use_certificate(Identity *identity, X509 *certificate) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *pair = ed25519_from_private(&identity->private_key);

        must_succeed(X509_up_ref(certificate));
        X509_free(EXCHANGE(identity->certificate, certificate));
        must_succeed(SSL_CTX_use_cert_and_key(identity->tls, certificate, pair, NULL, true));
}

void identity_authorize_with(Identity *identity, const Key *key) {
        hex_encode(KEY_BYTES(*key), stpcpy(identity->authorization, "Bearer "));
}

static Identity *identity_from_keys(const Key *private_key, const Key *relay_key) {
        Identity *identity = new0(Identity, 1);

        *identity = (Identity) {
                .self.key = ed25519_public_of(private_key),
                .private_key = *private_key,
                .relay_key = *relay_key,
                .tls = tls_context_new(),
                .revocations = TRUST__REVOCATIONS__INIT,
        };
        identity_authorize_with(identity, relay_key);
        SSL_CTX_set_verify(identity->tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
        SSL_CTX_set_cert_verify_callback(identity->tls, accept_any, NULL);

        _cleanup_(X509_freep) X509 *own =
                certificate_issue(private_key, &(Principal) { identity->self.key, "joiner" });
        use_certificate(identity, own);
        return identity;
}

Identity *identity_new(void) {
        Key private_key = key_random(), relay_key = key_random();

        return identity_from_keys(&private_key, &relay_key);
}

Identity *identity_with_relay_key(const Identity *identity, const Key *relay_key) {
        Identity *copy = identity_from_keys(&identity->private_key, relay_key);

        copy->self = identity->self;
        copy->fleet_key = identity->fleet_key;
        copy->fleet_private_key = identity->fleet_private_key;
        use_certificate(copy, identity->certificate);
        (void) identity_add_revocations(copy, &identity->revocations);
        return copy;
}

Identity *identity_free(Identity *identity) {
        if (!identity)
                return NULL;

        for (size_t i = 0; i < identity->revocations.n_revocations; i++) {
                Revocation *r = container_of(identity->revocations.revocations[i], Revocation, message);

                index_remove(&identity->revoked_keys, r->hex);
                free(r);
        }
        free(identity->revocations.revocations);
        X509_free(identity->certificate);
        SSL_CTX_free(identity->tls);
        explicit_bzero(identity, sizeof(*identity));
        return mfree(identity);
}

int identity_set_certificate(Identity *identity, X509 *certificate) {
        Principal subject;

        if (certificate_identify(certificate, &identity->fleet_key, &subject) < 0 ||
            subject.role == ROLE_NONE || !key_equal(&subject.key, &identity->self.key))
                return -EKEYREJECTED;

        identity->self = subject;
        use_certificate(identity, certificate);
        return 0;
}

static Key checksum_of(Trust__Identity m) {
        _cleanup_buffer_ Buffer encoded = {};

        m.checksum.len = 0;
        proto_pack(&encoded, &m);
        return sha256(buffer_bytes(&encoded));
}

static bool is_intact(const Trust__Identity *m) {
        Key stored, actual = checksum_of(*m);

        return m->checksum.len == 0 ||
               (PROTO_COPY(stored.bytes, m->checksum) && key_equal(&stored, &actual));
}

static Identity *identity_from_proto(const Trust__Identity *m) {
        Key private_key, relay_key;

        if (!m || m->version != IDENTITY_VERSION || !is_intact(m) ||
            !PROTO_COPY(private_key.bytes, m->private_key) || !PROTO_COPY(relay_key.bytes, m->relay_key))
                return NULL;

        _cleanup_(identity_freep) Identity *identity = identity_from_keys(&private_key, &relay_key);
        _cleanup_(X509_freep) X509 *certificate = certificate_decode(proto_bytes(m->certificate));

        if (relay_address_from_proto(m->relay, &identity->relay) < 0 ||
            !PROTO_COPY(identity->fleet_key.bytes, m->fleet_key) ||
            !PROTO_COPY(identity->ticket_hash.bytes, m->ticket_hash) ||
            (m->certificate.len > 0 && identity_set_certificate(identity, certificate) < 0) ||
            (identity->self.role == ROLE_OWNER &&
             !PROTO_COPY(identity->fleet_private_key.bytes, m->fleet_private_key)) ||
            !m->revocations ||
            identity_add_revocations(identity, m->revocations) != m->revocations->n_revocations)
                return NULL;

        identity->relay_serial = m->relay_serial;
        return TAKE_PTR(identity);
}

int identity_load(const char *path, Identity **ret, Error *error) {
        _cleanup_buffer_ Buffer encoded = {};

        *ret = NULL;
        int r = read_file(path, IDENTITY_SIZE_MAX, &encoded);
        if (r < 0)
                return r == -ENOENT ? 0 : error_set_errno(error, r, "Cannot read %s: %m", path);

        _cleanup_proto_ Trust__Identity *message =
                proto_unpack(&trust__identity__descriptor, buffer_bytes(&encoded));
        *ret = identity_from_proto(message);
        if (!*ret)
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "%s is damaged or from a newer nfltr. Restore it, or remove it and join again.",
                        path);
        return 0;
}

int identity_save(const Identity *identity, const char *path, Error *error) {
        Trust__RelayAddress relay = relay_address_to_proto(&identity->relay);
        _cleanup_buffer_ Buffer certificate = {}, encoded = {};
        Trust__Identity m = TRUST__IDENTITY__INIT;

        if (identity->self.role != ROLE_NONE)
                certificate_encode(identity->certificate, &certificate);
        if (identity->self.role == ROLE_OWNER)
                m.fleet_private_key = proto_field(KEY_BYTES(identity->fleet_private_key));

        m.version = IDENTITY_VERSION;
        m.private_key = proto_field(KEY_BYTES(identity->private_key));
        m.relay_key = proto_field(KEY_BYTES(identity->relay_key));
        m.relay = &relay;
        m.relay_serial = identity->relay_serial;
        m.certificate = proto_field(buffer_bytes(&certificate));
        m.fleet_key = proto_field(KEY_BYTES(identity->fleet_key));
        m.ticket_hash = proto_field(KEY_BYTES(identity->ticket_hash));
        m.revocations = (Trust__Revocations *) &identity->revocations;

        Key checksum = checksum_of(m);
        m.checksum = proto_field(KEY_BYTES(checksum));
        proto_pack(&encoded, &m);

        int r = write_file(path, buffer_bytes(&encoded), 0600);
        return r < 0 ? error_set_errno(error, r, "Cannot write %s: %m", path) : 0;
}

bool identity_is_revoked(const Identity *identity, const Key *key) {
        char hex[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(*key), hex);
        return INDEX_FIND(&identity->revoked_keys, hex, Revocation, hex);
}

static void add_revocation(Identity *identity, const Key *key,
                           const uint8_t signature[static SIGNATURE_SIZE]) {
        Trust__Revocations *list = &identity->revocations;
        Revocation *r = new0(Revocation, 1);

        *r = (Revocation) { .message = TRUST__REVOCATION__INIT, .key = *key };
        memcpy(r->signature, signature, SIGNATURE_SIZE);
        hex_encode(KEY_BYTES(*key), r->hex);
        r->message.key = proto_field(KEY_BYTES(r->key));
        r->message.signature = proto_field(BYTES_OF(r->signature));

        index_add(&identity->revoked_keys, r->hex);
        list->revocations = must(reallocarray(list->revocations, list->n_revocations + 1, sizeof(void *)));
        list->revocations[list->n_revocations++] = &r->message;
}

void identity_revoke(Identity *identity, const Key *key) {
        RevocationText text = { REVOCATION_CONTEXT, *key };
        uint8_t signature[SIGNATURE_SIZE];

        assert(identity->self.role == ROLE_OWNER);

        if (identity_is_revoked(identity, key))
                return;
        ed25519_sign(&identity->fleet_private_key, BYTES(&text, sizeof(text)), signature);
        add_revocation(identity, key, signature);
}

size_t identity_add_revocations(Identity *identity, const Trust__Revocations *revocations) {
        size_t n_added = 0;

        for (size_t i = 0; i < revocations->n_revocations; i++) {
                const Trust__Revocation *r = revocations->revocations[i];
                RevocationText text = { REVOCATION_CONTEXT };

                if (!PROTO_COPY(text.key.bytes, r->key))
                        break;
                if (identity_is_revoked(identity, &text.key))
                        continue;
                if (r->signature.len != SIGNATURE_SIZE ||
                    !ed25519_verify(&identity->fleet_key, BYTES(&text, sizeof(text)),
                                    proto_bytes(r->signature)))
                        break;

                add_revocation(identity, &text.key, r->signature.data);
                n_added++;
        }
        return n_added;
}
