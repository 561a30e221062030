/* An identity file, a certificate and revocations. Only what the fleet key signed counts. */

#include "base/fs.h"
#include "fuzz.h"
#include "net/identity.h"

static const Key fleet_private_key = { { 1 } }, revoked = { { 2 } };

static Identity *owner_new(void) {
        Identity *owner = identity_new();

        owner->relay = (RelayAddress) { "relay", 1 };
        owner->fleet_private_key = fleet_private_key;
        owner->fleet_key = ed25519_public_of(&fleet_private_key);

        _cleanup_(X509_freep) X509 *certificate =
                certificate_issue(&fleet_private_key, &(Principal) { owner->self.key, "owner", ROLE_OWNER });
        assert(identity_set_certificate(owner, certificate) >= 0);
        return owner;
}

static void check_revocations(const Identity *identity) {
        assert(identity->revocations.n_revocations == identity_is_revoked(identity, &revoked));
}

void fuzz(Bytes input) {
        static Identity *listener;
        _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fuzz_file(input));
        _cleanup_(identity_freep) Identity *loaded = NULL;
        Principal subject;
        Error error;

        listener = listener ?: owner_new();

        if (identity_load(path, &loaded, &error) < 0)
                assert(error.code == ERROR_INVALID_ARGUMENT);
        else if (key_equal(&loaded->fleet_key, &listener->fleet_key)) {
                assert(loaded->self.role == ROLE_NONE || streq(loaded->self.name, "owner"));
                check_revocations(loaded);
        }

        _cleanup_(X509_freep) X509 *certificate = certificate_decode(input);
        if (certificate_identify(certificate, &listener->fleet_key, &subject) >= 0)
                assert(streq(subject.name, role_name(subject.role)));

        _cleanup_proto_ Trust__Revocations *revocations =
                proto_unpack(&trust__revocations__descriptor, input);
        if (revocations)
                (void) identity_add_revocations(listener, revocations);
        check_revocations(listener);
        (void) tls_reason();
}

void fuzz_make_seeds(void) {
        _cleanup_free_ char *path = xasprintf("%s/identity", fuzz_directory());
        _cleanup_(identity_freep) Identity *owner = owner_new();
        _cleanup_buffer_ Buffer file = {}, certificate = {}, revocations = {};
        Error error;

        identity_revoke(owner, &revoked);
        assert(identity_save(owner, path, &error) >= 0 && read_file(path, MIB, &file) >= 0);
        certificate_encode(owner->certificate, &certificate);
        proto_pack(&revocations, &owner->revocations);

        fuzz_add_seed(buffer_bytes(&file));
        /* No search gets past the checksum, which is the last field. */
        fuzz_add_seed(BYTES(file.memory, file.size - 2 - KEY_SIZE));
        fuzz_add_seed(buffer_bytes(&certificate));
        fuzz_add_seed(buffer_bytes(&revocations));
}
