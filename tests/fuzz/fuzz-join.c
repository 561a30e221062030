/* What a relay answers to the token of an owner. The certificate that others get is in fuzz-identity.c. */

#include "fuzz.h"
#include "member/join.h"
#include "relay.pb-c.h"
#include "unplugged.h"

static Join *join;

/* The linker's --wrap puts this in place of identity_save(), which syncs. */
int __wrap_identity_save(const Identity *identity, const char *path, Error *error);
int __wrap_identity_save(const Identity *identity, const char *path, Error *error) {
        return 0;
}

static void on_joined(Identity *identity, const Error *error, void *userdata) {
        assert(join && !identity != !error);
        assert(!identity || (identity->self.role == ROLE_OWNER && name_is_valid(identity->self.name)));
        identity_free(identity);
        join = join_free(join);
}

void fuzz(Bytes input) {
        static const Token token = { { "relay", 1, true }, .role = ROLE_OWNER };
        _cleanup_free_ char *pending = xasprintf("%s/pending", fuzz_directory());
        Error error;

        must_succeed(join_start(unplugged_event(), &(JoinPlan) { token, "owner", .pending_path = pending },
                                on_joined, NULL, &join, &error) >= 0);

        Call *call = TAILQ_FIRST(&unplugged_await_dial()->calls);
        const CallHandler *handler = call->handler;
        void *request = call->userdata;

        unplugged_feed_call(call, input);
        if (join) {
                call_cancel(call);
                handler->on_close(NULL, request);
        }
        assert(!join);
}

void fuzz_make_seeds(void) {
        Relay__Machine machine = RELAY__MACHINE__INIT;
        _cleanup_buffer_ Buffer reply = {};

        machine.name = (char *) "Laptop-1";
        frame_pack(&reply, &machine);
        fuzz_add_seed(buffer_bytes(&reply));
}
