#include <openssl/err.h>

#include "member/cipher.h"

#define RECORD_SIZE_MAX (16 * KIB)

struct Cipher {
        SSL *ssl;
};

Cipher *cipher_new(const Identity *identity, bool is_server) {
        Cipher *c = new0(Cipher, 1);

        c->ssl = must(SSL_new(identity->tls));
        SSL_set_bio(c->ssl, must(BIO_new(BIO_s_mem())), must(BIO_new(BIO_s_mem())));
        if (is_server)
                SSL_set_accept_state(c->ssl);
        else
                SSL_set_connect_state(c->ssl);
        return c;
}

Cipher *cipher_free(Cipher *c) {
        if (c)
                SSL_free(c->ssl);
        return mfree(c);
}

void cipher_feed(Cipher *c, Bytes ciphertext) {
        (void) BIO_write(SSL_get_rbio(c->ssl), ciphertext.data, (int) ciphertext.size);
}

static int progress(const Cipher *c, int result) {
        if (result > 0)
                return result;
        return SSL_get_error(c->ssl, result) == SSL_ERROR_WANT_READ ? 0 : -EPROTO;
}

int cipher_handshake(Cipher *c) {
        ERR_clear_error();
        return progress(c, SSL_do_handshake(c->ssl));
}

int cipher_read(Cipher *c, Buffer *plaintext) {
        uint8_t record[RECORD_SIZE_MAX];

        ERR_clear_error();
        int n = progress(c, SSL_read(c->ssl, record, sizeof(record)));
        if (n > 0)
                buffer_append(plaintext, BYTES(record, (size_t) n));
        return n;
}

int cipher_write(Cipher *c, Bytes plaintext) {
        ERR_clear_error();
        return progress(c, SSL_write(c->ssl, plaintext.data, (int) plaintext.size)) ?: -EPROTO;
}

Bytes cipher_output(Cipher *c) {
        char *data;
        size_t size = BIO_get_mem_data(SSL_get_wbio(c->ssl), &data);

        return BYTES(data, size);
}

void cipher_clear_output(Cipher *c) {
        /* A fresh one gives back the memory of a large message. */
        if (cipher_output(c).size > 4 * KIB)
                SSL_set0_wbio(c->ssl, must(BIO_new(BIO_s_mem())));
        else
                (void) BIO_reset(SSL_get_wbio(c->ssl));
}

int cipher_identify_peer(Cipher *c, const Key *fleet_key, Principal *ret) {
        return certificate_identify(SSL_get0_peer_certificate(c->ssl), fleet_key, ret);
}

Key cipher_binding(Cipher *c) {
        static const char label[] = "EXPORTER-nfltr-enrolment";
        Key binding;

        must_succeed(SSL_export_keying_material(c->ssl, binding.bytes, KEY_SIZE, label, strlen(label), NULL,
                                                0, 0));
        return binding;
}
