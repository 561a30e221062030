#include <inttypes.h>

#include "base/text.h"
#include "hub/device-wire.h"
#include "net/base64url.h"

#define INFO "nfltr device v1"
#define SESSION_ID_SIZE (RANDOM_ID_SIZE / 2)
#define WINDOW 64

/* An envelope's first byte. */
enum {
        HEADER_PAIR = 1,
        HEADER_HELLO = 2,
        HEADER_REQUEST = 3,
        HEADER_FROM_HUB = 4,
        HEADER_GONE = 5,
};

static const Error too_often = { ERROR_TOO_MANY_REQUESTS,
                                 "This device is sending too much. Wait a moment." };
static const Error too_old = {
        ERROR_TOKEN_REFUSED,
        "The request took over 2 minutes to reach the hub, so nothing was done. Try again."
};

void epoch_expire(Epoch *epoch, usec_t now) {
        if (now >= epoch->end)
                EVP_PKEY_free(TAKE_PTR(epoch->key));
}

Session *sessions_find(Sessions *sessions, const char *id, usec_t now) {
        for (Session *s = sessions->all; s < sessions->all + SESSIONS_PER_DEVICE_MAX; s++)
                if (now < s->end && streq(s->id, id))
                        return s;
        return NULL;
}

static bool rate_allows(Sessions *sessions, usec_t now) {
        if (usec_until(sessions->busy_until, now) > (DEVICE_BURST - 1) * DEVICE_INTERVAL)
                return false;

        sessions->busy_until = MAX(sessions->busy_until, now) + DEVICE_INTERVAL;
        return true;
}

static bool take_number(Session *s, uint64_t n) {
        if (n > s->highest) {
                s->seen = n - s->highest < WINDOW ? s->seen << (n - s->highest) : 0;
                s->highest = n;
        }
        if (n == 0 || s->highest - n >= WINDOW)
                return false;

        uint64_t bit = UINT64_C(1) << (s->highest - n);

        return !(EXCHANGE(s->seen, s->seen | bit) & bit);
}

static bool has_header(Bytes envelope, uint8_t first, size_t size) {
        return envelope.size >= size && envelope.data[0] == first;
}

static Json *unseal(EVP_PKEY *ours, const Point *theirs, Bytes envelope, size_t header_size) {
        _cleanup_buffer_ Buffer text = {};
        Json *message;

        if (hpke_open(ours, theirs, INFO, bytes_head(envelope, header_size),
                      bytes_skip(envelope, header_size), &text) < 0 ||
            json_parse(buffer_bytes(&text), &message, &(Error) {}) < 0)
                return NULL;
        return message;
}

static Arrival receive_hello(Sessions *sessions, Epoch *epoch, usec_t now, Received *r) {
        Session *oldest = sessions->all;
        Point key;

        if (!json_string_is(r->message, "type", "hello") ||
            json_copy_base64url(r->message, "key", &key, POINT_SIZE) < 0 || !point_is_valid(&key))
                return ARRIVAL_FORGED;

        for (Session *s = sessions->all; s < sessions->all + SESSIONS_PER_DEVICE_MAX; s++) {
                if (memcmp(&s->key, &key, POINT_SIZE) == 0)
                        return ARRIVAL_IGNORED;
                if (s->last_heard < oldest->last_heard)
                        oldest = s;
        }
        if (!rate_allows(sessions, now))
                return ARRIVAL_IGNORED;

        if (!epoch->key)
                *epoch = (Epoch) { p256_generate(), now + EPOCH_LENGTH };
        *(r->session = oldest) = (Session) { .key = key, .end = epoch->end, .last_heard = now };
        random_id_make(oldest->id);
        return ARRIVAL_HELLO;
}

static Arrival receive_request(Sessions *sessions, usec_t now, Received *r) {
        uint64_t time = json_get_unsigned(r->message, "time"), now_ms = now / USEC_PER_MSEC;

        if (!r->message)
                return ARRIVAL_FORGED;
        if (!take_number(r->session, json_get_unsigned(r->message, "n")))
                return ARRIVAL_IGNORED;

        r->session->last_heard = now;
        if (!rate_allows(sessions, now))
                r->refusal = &too_often;
        else if (!json_string_is(r->message, "type", "watch") &&
                 (time > now_ms || now_ms - time > REQUEST_AGE_MAX / USEC_PER_MSEC))
                r->refusal = &too_old;
        return ARRIVAL_REQUEST;
}

void received_done(Received *received) {
        json_object_put(TAKE_PTR(received->message));
}

Arrival device_receive(const Pin *pin, Sessions *sessions, EVP_PKEY *identity, Epoch *epoch, Bytes envelope,
                       usec_t now, Received *ret) {
        char id[RANDOM_ID_SIZE];

        *ret = (Received) {};
        epoch_expire(epoch, now);
        if (has_header(envelope, HEADER_HELLO, 1)) {
                ret->message = unseal(identity, &pin->key, envelope, 1);
                return receive_hello(sessions, epoch, now, ret);
        }
        if (!has_header(envelope, HEADER_REQUEST, 1 + SESSION_ID_SIZE))
                return ARRIVAL_FORGED;

        hex_encode(BYTES(envelope.data + 1, SESSION_ID_SIZE), id);
        if (!epoch->key || !(ret->session = sessions_find(sessions, id, now)))
                return ARRIVAL_STRAY;

        ret->message = unseal(epoch->key, &pin->key, envelope, 1 + SESSION_ID_SIZE);
        return receive_request(sessions, now, ret);
}

Json *device_message(const char *type) {
        Json *message = json_new_object();

        json_set_string(message, "type", type);
        return message;
}

void device_seal(EVP_PKEY *identity, const Point *key, Json *message, Buffer *out) {
        static const uint8_t header[] = { HEADER_FROM_HUB };

        buffer_append(out, BYTES_OF(header));
        hpke_seal(identity, key, INFO, BYTES_OF(header), bytes_from_string(json_format(message)), out);
}

void session_seal(Session *session, EVP_PKEY *identity, Json *message, usec_t now, Buffer *out) {
        json_set_string(message, "session", session->id);
        json_set_unsigned(message, "n", ++session->n_sent);
        json_set_unsigned(message, "time", now / USEC_PER_MSEC);
        device_seal(identity, &session->key, message, out);
}

void device_say_gone(Bytes stray, Buffer *out) {
        buffer_append(out, BYTES(&(uint8_t) { HEADER_GONE }, 1));
        buffer_append(out, bytes_head(bytes_skip(stray, 1), SESSION_ID_SIZE));
}

Key session_challenge(const Session *session, const char *origin, Json *request, const char *subject,
                      Bytes content) {
        _cleanup_buffer_ Buffer lines = {};

        buffer_printf(&lines, "nfltr passkey v1\n%s\n%s\n%" PRIu64 "\n%s\n%s\n", origin, session->id,
                      json_get_unsigned(request, "n"), strempty(json_get_string(request, "type")), subject);
        buffer_append(&lines, content);
        return sha256(buffer_bytes(&lines));
}

char *pairing_link_format(const PairingLink *link, const char *origin, const EVP_PKEY *identity) {
        Point point = p256_public(identity);
        _cleanup_free_ char *secret = base64url_encode(KEY_BYTES(link->secret)),
                            *key = base64url_encode(BYTES_OF(point.bytes));

        return xasprintf("%s/owner/#1.%s.%s", origin, secret, key);
}

int pairing_link_redeem(PairingLink *link, EVP_PKEY *identity, Bytes envelope, usec_t now, Pin *ret,
                        Error *error) {
        Key secret;

        if (!has_header(envelope, HEADER_PAIR, 1 + POINT_SIZE))
                return -EBADMSG;

        memcpy(&ret->key, envelope.data + 1, POINT_SIZE);

        _cleanup_json_ Json *message = unseal(identity, &ret->key, envelope, 1 + POINT_SIZE);

        if (!json_string_is(message, "type", "pair") ||
            json_copy_base64url(message, "secret", &secret, KEY_SIZE) < 0 ||
            !key_equal(&secret, &link->secret))
                return -EBADMSG;
        if (link->is_used || now >= link->end)
                return error_set(error, ERROR_TOKEN_REFUSED,
                                 "The link has been used, or has expired. If the terminal shows a code, "
                                 "answer no there. Then run `nfltrctl pair` again.");
        if (pin_describe(ret, message) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "The passkey must be of P-256, Ed25519, or RSA with 2048 bits. Use another "
                                 "authenticator.");

        link->is_used = true;
        return 0;
}
