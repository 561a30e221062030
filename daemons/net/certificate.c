#include "net/certificate.h"

static const char *const role_names[] = {
        [ROLE_NONE] = "",     [ROLE_OWNER] = "owner",   [ROLE_HUB] = "hub",
        [ROLE_NODE] = "node", [ROLE_SCRIPT] = "script",
};

const char *role_name(Role role) {
        return (size_t) role < ELEMENTSOF(role_names) ? role_names[role] : "";
}

Role role_from_name(const char *name) {
        for (Role role = ROLE_OWNER; role <= ROLE_SCRIPT; role++)
                if (strcaseeq(role_names[role], name))
                        return role;
        return ROLE_NONE;
}

static void add_name(X509_NAME *name, int field, const char *value) {
        if (!isempty(value))
                must_succeed(X509_NAME_add_entry_by_NID(name, field, MBSTRING_UTF8, (const uint8_t *) value,
                                                        -1, -1, 0));
}

X509 *certificate_new(EVP_PKEY *subject_key, const char *common_name, const char *unit) {
        X509 *certificate = must(X509_new());
        X509_NAME *subject = X509_get_subject_name(certificate);
        uint64_t serial;

        random_bytes(&serial, sizeof(serial));
        add_name(subject, NID_organizationalUnitName, unit);
        add_name(subject, NID_commonName, common_name);
        must_succeed(X509_set_version(certificate, X509_VERSION_3));
        must_succeed(ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial));
        must_succeed(X509_set_issuer_name(certificate, subject));
        must_succeed(ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z"));
        must_succeed(ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z"));
        must_succeed(X509_set_pubkey(certificate, subject_key));
        return certificate;
}

X509 *certificate_issue(const Key *issuer_private_key, const Principal *subject) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *issuer = ed25519_from_private(issuer_private_key);
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = ed25519_from_public(&subject->key);
        X509 *certificate = certificate_new(key, subject->name, role_name(subject->role));

        must_succeed(X509_sign(certificate, issuer, NULL));
        return certificate;
}

int certificate_identify(X509 *certificate, const Key *fleet_key, Principal *ret) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *issuer = ed25519_from_public(fleet_key);
        char name[NAME_SIZE] = "", role[NAME_SIZE] = "";

        *ret = (Principal) {};
        if (!certificate || ed25519_get_public(X509_get0_pubkey(certificate), &ret->key) < 0)
                return -EINVAL;
        if (X509_verify(certificate, issuer) != 1)
                return 0;

        X509_NAME *subject = X509_get_subject_name(certificate);
        (void) X509_NAME_get_text_by_NID(subject, NID_commonName, name, sizeof(name));
        (void) X509_NAME_get_text_by_NID(subject, NID_organizationalUnitName, role, sizeof(role));
        if (name_is_valid(name)) {
                STRING_COPY(ret->name, name);
                ret->role = role_from_name(role);
        }
        return 0;
}

void certificate_encode(X509 *certificate, Buffer *out) {
        int size = i2d_X509(certificate, NULL);

        must_succeed(size);
        uint8_t *room = buffer_reserve(out, size);
        out->size += i2d_X509(certificate, &room);
}

X509 *certificate_decode(Bytes der) {
        return d2i_X509(NULL, &der.data, (long) der.size);
}

Key certificate_pin(X509 *certificate) {
        uint8_t *der = NULL;
        int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &der);
        Key pin = sha256(BYTES(der, (size_t) MAX(size, 0)));

        OPENSSL_free(der);
        return pin;
}
