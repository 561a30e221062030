#include <openssl/err.h>

#include "relay/client-hello.h"

/* The list's length, the type of its only entry, and that entry's length. */
#define NAME_OFFSET 5

static int on_hello(SSL *ssl, int *alert, void *userdata) {
        const uint8_t *extension;
        size_t size;

        if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &size) &&
            size > NAME_OFFSET && size - NAME_OFFSET < HOST_SIZE)
                memcpy(SSL_get_app_data(ssl), extension + NAME_OFFSET, size - NAME_OFFSET);
        return SSL_CLIENT_HELLO_RETRY;
}

SSL_CTX *client_hello_context_new(void) {
        SSL_CTX *context = must(SSL_CTX_new(TLS_server_method()));

        SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
        return context;
}

bool client_hello_read(SSL_CTX *context, Bytes input, char ret_server_name[static HOST_SIZE]) {
        BIO *in = must(BIO_new_mem_buf(input.data, (int) input.size));
        SSL *ssl = must(SSL_new(context));

        memset(ret_server_name, 0, HOST_SIZE);
        (void) BIO_set_mem_eof_return(in, -1);
        SSL_set_bio(ssl, in, must(BIO_new(BIO_s_null())));
        must_succeed(SSL_set_app_data(ssl, ret_server_name));

        ERR_clear_error();
        bool wants_more = SSL_get_error(ssl, SSL_accept(ssl)) == SSL_ERROR_WANT_READ;
        ERR_clear_error();
        SSL_free(ssl);
        return !wants_more;
}
