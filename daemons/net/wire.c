#include <netinet/tcp.h>
#include <sys/socket.h>

#include "net/bulk.h"
#include "net/grpc-private.h"
#include "net/link.h"

/* What waits in the kernel delays a heartbeat on a slow link, and is charged to nobody. */
#define SOCKET_BACKLOG (128 * KIB)
#define READ_AHEAD_SIZE (128 * KIB)
#define CARRIER_BACKLOG (128 * KIB)
/* The most whose length takes three bytes, with those and its tag. */
#define FRAME_SIZE_MAX (2 * MIB - 1 + 4)

static _Thread_local Buffer spare_ciphertext;

static size_t take(Wire *w, char *data, size_t size) {
        size = MIN(size, w->received.size);
        memcpy(data, buffer_bytes(&w->received).data, size);
        buffer_consume(&w->received, size);
        return size;
}

static ssize_t read_ahead(Wire *w) {
        size_t size = w->reads_far_ahead ? READ_AHEAD_SIZE : SSL3_RT_MAX_PACKET_SIZE;
        ssize_t n = recv(w->watch.fd, buffer_reserve(&w->received, size), size, 0);

        if (n < 0 && errno != EAGAIN)
                w->errnum = errno;
        /* A short read has emptied the socket, but an end that came with it brings no further event. */
        w->watch.has_input = n > 0 && ((size_t) n == size || w->watch.has_hung_up);
        if (n > 0)
                w->received.size = n;
        else
                buffer_done(&w->received);
        return n < 0 && w->errnum ? 0 : n;
}

static ssize_t read_socket(Wire *w, char *data, size_t size) {
        ssize_t n = w->received.size > 0 ? 1 : read_ahead(w);

        return n > 0 ? (ssize_t) take(w, data, size) : n;
}

/* Unpacking would copy the data, and wait for all of it. Returns 0 if more bytes are needed. */
static int take_frame_head(Wire *w) {
        int n = bulk_peek_head(buffer_bytes(&w->received), FRAME_SIZE_MAX, RELAY_FRAME_DATA, &w->n_unread);

        if (n > 0)
                buffer_consume(&w->received, n);
        return n;
}

static ssize_t read_carrier(Wire *w, char *data, size_t size) {
        int r = 1;

        while (w->n_unread == 0 && (r = take_frame_head(w)) > 0)
                continue;
        if (r < 0)
                w->errnum = -r;

        size_t n = take(w, data, MIN(size, w->n_unread));

        w->n_unread -= n;
        if (w->carrier && n > 0)
                call_keep(w->carrier, w->received.capacity, true);
        if (w->carrier && w->carrier->n_uncredited > w->received.size)
                call_credit(w->carrier, w->carrier->n_uncredited - w->received.size);

        w->watch.has_input = n > 0 && (w->received.size > 0 || w->watch.has_hung_up);
        return n > 0 || w->errnum || w->watch.has_hung_up ? (ssize_t) n : -1;
}

static int bio_read(BIO *bio, char *data, int size) {
        Wire *w = BIO_get_data(bio);
        ssize_t n = wire_has_input(w) ? (w->is_carried ? read_carrier : read_socket)(w, data, size) : -1;

        BIO_clear_retry_flags(bio);
        if (n < 0)
                BIO_set_retry_read(bio);
        return (int) n;
}

static int bio_write(BIO *bio, const char *data, int size) {
        Wire *w = BIO_get_data(bio);

        /* A carrier takes the buffer over, with a head before the records. A full one starts a batch. */
        if (w->is_carried && w->ciphertext.size == 0) {
                size_t expected = size > SSL3_RT_MAX_PLAIN_LENGTH ? WRITE_BATCH_SIZE + KIB : (size_t) size;

                (void) buffer_reserve(&w->ciphertext, BULK_HEADROOM + expected);
                w->ciphertext.size = BULK_HEADROOM;
        }
        buffer_borrow(&w->ciphertext, &spare_ciphertext);
        buffer_append(&w->ciphertext, BYTES(data, (size_t) size));
        return size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
        return command == BIO_CTRL_FLUSH;
}

void wire_init(Wire *w, sd_event *event, SSL *ssl, void (*on_turn)(void *userdata), void *userdata) {
        static BIO_METHOD *method;

        if (!method) {
                method = must(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wire"));
                (void) BIO_meth_set_read(method, bio_read);
                (void) BIO_meth_set_write(method, bio_write);
                (void) BIO_meth_set_ctrl(method, bio_control);
        }

        BIO *bio = must(BIO_new(method));

        BIO_set_data(bio, w);
        BIO_set_init(bio, true);
        SSL_set_bio(ssl, bio, bio);
        SSL_clear_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
        watch_init(&w->watch, event, on_turn, userdata);
}

static void set_backlog(int fd, size_t size) {
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int) { MAX(size, SOCKET_BACKLOG) },
                          sizeof(int));
}

int wire_attach_socket(Wire *w, int fd) {
        (void) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int) { 1 }, sizeof(int));
        set_backlog(fd, 0);
        watch_wake(&w->watch);
        return watch_attach(&w->watch, fd);
}

static void on_carrier_input(Call *call, void *userdata) {
        Wire *w = userdata;

        if ((call->connection->is_server || call_input(call)->size > 0) && !EXCHANGE(w->is_wide, true))
                call_widen_window(call, LINK_CARRIER_WINDOW);

        buffer_move(&w->received, call_input(call));
        call_keep(call, w->received.capacity, false);
        w->watch.has_input = true;
        /* For a client the status follows, which says more. */
        w->watch.has_hung_up |= call->connection->is_server && call_input_ended(call);
        watch_wake(&w->watch);
}

static void on_carrier_sent(Call *call, size_t n, void *userdata) {
        Wire *w = userdata;

        if (w->ciphertext.size > 0)
                watch_wake(&w->watch);
}

static void on_carrier_close(const Error *error, void *userdata) {
        Wire *w = userdata;

        w->carrier = NULL;
        if (error)
                *(w->carrier_error = new0(Error, 1)) = *error;
        w->watch.has_input = w->watch.has_hung_up = true;
        watch_wake(&w->watch);
}

void wire_attach_carrier(Wire *w, Call *carrier) {
        static const CallHandler handler = { on_carrier_input, on_carrier_sent, on_carrier_close };

        w->is_carried = true;
        w->carrier = carrier;
        call_set_handler(carrier, &handler, w);
        call_hold_credit(carrier);
        if (!carrier->connection->is_server)
                watch_set_urgent(&carrier->connection->wire.watch, false);
        on_carrier_input(carrier, w);
}

static void send_frame(Wire *w) {
        if (!w->carrier || w->ciphertext.size == 0)
                return;

        buffer_consume(&w->ciphertext, BULK_HEADROOM);
        bulk_frame(&w->ciphertext, RELAY_FRAME_DATA);
        call_forward(w->carrier, &w->ciphertext);
}

/* Linux wakes a writer only once a third of its send buffer is free. On a long way a short backlog would
 * leave that third unused, so it grows to half of what is in flight. */
static void fit_backlog(const Wire *w) {
        struct tcp_info info;

        if (getsockopt(w->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t) { sizeof(info) }) >= 0)
                set_backlog(w->watch.fd, (size_t) info.tcpi_unacked * info.tcpi_snd_mss / 2);
}

int wire_flush(Wire *w) {
        if (w->ciphertext.size == 0)
                return 1;

        if (w->is_carried) {
                if (w->carrier && call_backlog(w->carrier) >= CARRIER_BACKLOG)
                        return 0;
                send_frame(w);
        } else {
                ssize_t n = send(w->watch.fd, buffer_bytes(&w->ciphertext).data, w->ciphertext.size,
                                 MSG_NOSIGNAL);
                if (n < 0 && errno != EAGAIN)
                        return -(w->errnum = errno);
                if (n < (ssize_t) w->ciphertext.size) {
                        buffer_consume(&w->ciphertext, MAX(n, (ssize_t) 0));
                        fit_backlog(w);
                        return 0;
                }
        }

        buffer_return(&w->ciphertext, &spare_ciphertext);
        return 1;
}

void wire_done(Wire *w) {
        send_frame(w);
        if (w->carrier && w->carrier->connection->is_server)
                call_finish(w->carrier, NULL);
        else
                call_release(w->carrier);

        watch_done(&w->watch);
        buffer_done(&w->ciphertext);
        buffer_done(&w->received);
        free(w->carrier_error);
}
