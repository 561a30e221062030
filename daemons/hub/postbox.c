#include "hub/postbox.h"
#include "base/log.h"
#include "base/text.h"
#include "hub/feeds.h"

#define PULL_ENVELOPES 32
#define QUEUE_LENGTH_MAX 64
#define QUEUE_SIZE_MAX (4 * MIB)

enum {
        UP,
        DOWN,
        N_HOOKS
};

struct Postbox {
        Manager *manager;
        const PostboxHandler *handler;
        void *userdata;
        char ids[N_HOOKS][RANDOM_ID_SIZE];
        Key token_hash;

        /* Making the mailboxes, then pulling. The timer ends the request, or the pause after a failure. */
        Request *request;
        sd_event_source *timer;
        unsigned n_made, n_failures;
        uint64_t cursor, acknowledged;

        /* One append at a time, since a small one would overtake a large one. */
        Request *append;
        Buffer queue[QUEUE_LENGTH_MAX];
        size_t n_queued, queue_size;
};

static void step(Postbox *p);

static int on_timer(sd_event_source *source, usec_t now, void *userdata) {
        step(userdata);
        return 0;
}

static void settle(Postbox *p, const Error *error) {
        p->request = NULL;
        p->n_failures = error ? p->n_failures + 1 : 0;
        if (error) {
                log_debug("A device's call to the relay failed: %s", error->message);
                p->n_made = 0;
        }
        timer_arm(p->manager->daemon->event, &p->timer, error ? redial_delay(p->n_failures) : 0, on_timer,
                  p);
}

static void send_next(Postbox *p);

static void on_appended(const void *response, const Error *error, void *userdata) {
        Postbox *p = userdata;

        p->append = NULL;
        if (error)
                log_debug("Cannot send to a device: %s", error->message);
        /* The connection may be closing. */
        if (!error || error->code == ERROR_MAILBOX_FULL || error->code == ERROR_TOO_MANY_REQUESTS)
                send_next(p);
}

static Buffer dequeue(Postbox *p) {
        Buffer first = p->queue[0];

        p->queue_size -= first.size;
        memmove(p->queue, p->queue + 1, --p->n_queued * sizeof(Buffer));
        return first;
}

static void send_next(Postbox *p) {
        if (p->append || p->n_queued == 0 || p->n_made < N_HOOKS ||
            !uplink_connection(p->manager->member.uplink))
                return;

        _cleanup_free_ char *mailbox = xasprintf("hook:%s", p->ids[DOWN]);
        Mailbox__AppendRequest request = MAILBOX__APPEND_REQUEST__INIT;
        _cleanup_buffer_ Buffer envelope = dequeue(p);

        request.mailbox = mailbox;
        request.payload = proto_field(buffer_bytes(&envelope));
        request.ttl_seconds = (uint32_t) (p->handler->ttl / USEC_PER_SEC);
        p->append = member_ask(&p->manager->member, MAILBOX_METHOD("Append"), &request,
                               &mailbox__append_response__descriptor, on_appended, p);
}

void postbox_send(Postbox *p, Buffer *envelope) {
        while (p->n_queued == QUEUE_LENGTH_MAX ||
               (p->n_queued > 0 && p->queue_size + envelope->size > QUEUE_SIZE_MAX))
                free(dequeue(p).memory);

        p->queue_size += envelope->size;
        p->queue[p->n_queued++] = EXCHANGE(*envelope, (Buffer) {});
        send_next(p);
}

bool postbox_is_sending(const Postbox *p) {
        return p->append || p->n_queued > 0;
}

static void on_made(const void *response, const Error *error, void *userdata) {
        Postbox *p = userdata;

        p->n_made++;
        settle(p, error);
        if ((error || p->n_made == N_HOOKS) && p->handler->on_made)
                p->handler->on_made(error, p->userdata);
}

static Request *send_create(Postbox *p) {
        Mailbox__CreateHookRequest request = MAILBOX__CREATE_HOOK_REQUEST__INIT;

        request.id = p->ids[p->n_made];
        request.kind = p->n_made == UP ? MAILBOX__HOOK_KIND__HOOK_KIND_FROM_DEVICE :
                                         MAILBOX__HOOK_KIND__HOOK_KIND_TO_DEVICE;
        request.verifier = proto_field(KEY_BYTES(p->token_hash));
        return member_ask(&p->manager->member, MAILBOX_METHOD("CreateHook"), &request,
                          &mailbox__hook__descriptor, on_made, p);
}

static void on_acknowledged(const void *response, const Error *error, void *userdata) {
        Postbox *p = userdata;

        p->acknowledged = p->cursor;
        settle(p, error);
}

static void on_pulled(const void *response, const Error *error, void *userdata) {
        const Mailbox__PullResponse *pulled = response;
        Postbox *p = userdata;

        settle(p, error);
        for (size_t i = 0; !error && i < MIN(pulled->n_envelopes, (size_t) PULL_ENVELOPES); i++) {
                p->cursor = pulled->envelopes[i]->seq;
                p->handler->on_envelope(proto_bytes(pulled->envelopes[i]->payload), p->userdata);
        }
}

static void step(Postbox *p) {
        Manager *m = p->manager;

        p->request = request_cancel(p->request);
        if (!uplink_connection(m->member.uplink))
                return;

        send_next(p);
        if (p->n_made < N_HOOKS)
                p->request = send_create(p);
        else if (p->acknowledged != p->cursor)
                p->request = feeds_acknowledge(m, p->ids[UP], p->cursor, on_acknowledged, p);
        else
                p->request = feeds_pull(m, p->ids[UP], p->cursor, PULL_ENVELOPES, true, on_pulled, p);
        timer_arm(m->daemon->event, &p->timer, FEED_ANSWER_TIMEOUT, on_timer, p);
}

void postbox_relay_up(Postbox *p) {
        p->n_made = 0;
        step(p);
}

bool postbox_has_hook(const Postbox *p, const char *id) {
        return p && (streq(p->ids[UP], id) || streq(p->ids[DOWN], id));
}

Postbox *postbox_new(Manager *m, const Key *secret, const PostboxHandler *handler, void *userdata) {
        Key up = hmac_sha256(secret, bytes_from_string("up")),
            down = hmac_sha256(secret, bytes_from_string("down")),
            token = hmac_sha256(secret, bytes_from_string("token"));
        Postbox *p = new0(Postbox, 1);
        char hex[KEY_HEX_SIZE];

        hex_encode(KEY_BYTES(token), hex);
        *p = (Postbox) { m, handler, userdata, .token_hash = sha256(bytes_from_string(hex)) };
        hex_encode(BYTES(up.bytes, RANDOM_ID_SIZE / 2), p->ids[UP]);
        hex_encode(BYTES(down.bytes, RANDOM_ID_SIZE / 2), p->ids[DOWN]);
        step(p);
        return p;
}

Postbox *postbox_free(Postbox *p) {
        if (!p)
                return NULL;

        request_cancel(p->request);
        request_cancel(p->append);
        sd_event_source_disable_unref(p->timer);
        while (p->n_queued > 0)
                free(dequeue(p).memory);
        return mfree(p);
}
