#include "net/grpc.h"
#include "relay/router.h"
#include "unit.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

typedef struct Stream {
        /* One word for each event: +node, -node or <caller. */
        char told[100];
        unsigned n_ends;
        ErrorCode why;
} Stream;

enum {
        OWNER,
        HUB,
        NODE,
        OTHER_NODE,
        FOREIGN_HUB,
        N_MACHINES,
};

static const struct {
        const char *account, *name;
        Role role;
} machines[N_MACHINES] = {
        { "us", "owner", ROLE_OWNER }, { "us", "hub", ROLE_HUB },     { "us", "node", ROLE_NODE },
        { "us", "other", ROLE_NODE },  { "them", "spy", ROLE_OWNER },
};

/* Every machine starts with a session. */
static Router router;
static struct {
        Stream sessions[N_MACHINES], caller, callee, again[2];
} s;
static Route *route;

static void on_notify(void *session, const Relay__SessionEvent *event) {
        char *end = strchr(((Stream *) session)->told, '\0');

        if (event->kind_case == RELAY__SESSION_EVENT__KIND_ARRIVED)
                stpcpy(stpcpy(end, "+"), event->arrived->name);
        if (event->kind_case == RELAY__SESSION_EVENT__KIND_DEPARTED)
                stpcpy(stpcpy(end, "-"), event->departed->name);
        if (event->kind_case == RELAY__SESSION_EVENT__KIND_INCOMING)
                stpcpy(stpcpy(end, "<"), event->incoming->from);
}

static void on_end(void *stream, const Error *error) {
        ((Stream *) stream)->n_ends++;
        ((Stream *) stream)->why = error ? error->code : ERROR_NONE;
}

static Machine *machine(int which) {
        return router_authenticate(&router, &(Key) { { which } });
}

static ErrorCode open_session(int which, char *instance, unsigned version, Stream *stream) {
        Relay__Hello hello = { .version = version,
                               .instance_id = instance,
                               .takes_links = which != OTHER_NODE };
        Error error;

        return router_open_session(&router, machine(which), &hello, stream, &error) < 0 ? error.code :
                                                                                          ERROR_NONE;
}

static ErrorCode dial(int from, const char *to) {
        Error error;

        return router_dial(&router, machine(from), to, &s.caller, &route, &error) < 0 ? error.code :
                                                                                        ERROR_NONE;
}

static ErrorCode link_to(int from, const char *to) {
        Error error;

        return router_link(&router, machine(from), to, &s.caller, &route, &error) < 0 ? error.code :
                                                                                        ERROR_NONE;
}

static bool accepts(int which) {
        Error error;

        return router_accept(machine(which), route->id, &s.callee, &route, &error) >= 0;
}

static int set_up(void **state) {
        static const RouterActions actions = { .notify = on_notify, .end = on_end };

        memset(&s, 0, sizeof(s));
        router_init(&router, &actions);
        for (int i = 0; i < N_MACHINES; i++) {
                router_add_machine(&router, machines[i].account, machines[i].name, machines[i].role,
                                   &(Key) { { i } });
                assert_code(open_session(i, "first", RELAY_PROTOCOL_VERSION, &s.sessions[i]), ERROR_NONE);
        }
        return 0;
}

static int tear_down(void **state) {
        router_done(&router);
        return 0;
}

static void only_an_accounts_hubs_hear_of_its_nodes(void **state) {
        router_close_session(&router, machine(NODE), NULL);
        assert_string_equal(s.sessions[HUB].told, "+node+other-node");
        assert_string_equal(s.sessions[OTHER_NODE].told, "");
        assert_string_equal(s.sessions[FOREIGN_HUB].told, "");

        open_session(HUB, "first", RELAY_PROTOCOL_VERSION, &s.again[0]);
        assert_string_equal(s.again[0].told, "+other");
}

static void hubs_reach_nodes_and_everyone_reaches_the_owner(void **state) {
        static const char *const reachable[N_MACHINES] = { "--yy-", "y-yy-", "y----", "y----", "-----" };

        for (int from = 0; from < N_MACHINES; from++)
                for (int to = 0; to < N_MACHINES; to++)
                        assert_code(dial(from, machines[to].name),
                                    reachable[from][to] == 'y' ? ERROR_NONE : ERROR_AGENT_OFFLINE);
        assert_string_equal(s.sessions[NODE].told, "<owner<hub");
}

static void only_the_callee_accepts_a_call_and_only_once(void **state) {
        dial(HUB, "node");
        assert_false(accepts(OTHER_NODE));
        assert_true(accepts(NODE));
        assert_false(accepts(NODE));
}

static void one_machine_cannot_use_up_anothers_routes(void **state) {
        for (int i = 0; i < ROUTES_PER_PAIR_MAX; i++)
                assert_code(dial(NODE, "owner"), ERROR_NONE);
        assert_code(dial(NODE, "owner"), ERROR_LIMIT_EXCEEDED);
        assert_code(dial(OTHER_NODE, "owner"), ERROR_NONE);
}

static void links_stay_in_the_account_and_are_counted_apart(void **state) {
        assert_code(link_to(FOREIGN_HUB, "node"), ERROR_AGENT_OFFLINE);
        assert_code(link_to(HUB, "other"), ERROR_VERSION_REFUSED);
        assert_code(link_to(NODE, "hub"), ERROR_NONE);

        for (int i = 0; i < ROUTES_PER_PAIR_MAX; i++)
                assert_code(link_to(HUB, "node"), ERROR_NONE);
        assert_code(link_to(HUB, "node"), ERROR_LIMIT_EXCEEDED);
        assert_code(dial(HUB, "node"), ERROR_NONE);
}

static void a_link_outlives_sessions_but_not_a_revocation(void **state) {
        link_to(HUB, "node");
        assert_true(accepts(NODE));
        router_close_session(&router, machine(HUB), NULL);
        router_close_session(&router, machine(NODE), NULL);
        assert_int_equal(s.caller.n_ends, 0);

        router_remove_machine(&router, "us", "node");
        assert_int_equal(s.caller.n_ends, 1);
        assert_int_equal(machine(HUB)->n_links, 0);
}

static void a_session_is_replaced_only_by_a_valid_one_and_is_told_by_whom(void **state) {
        assert_code(open_session(NODE, "second", RELAY_PROTOCOL_VERSION + 1, &s.again[0]),
                    ERROR_VERSION_REFUSED);
        assert_int_equal(s.sessions[NODE].n_ends, 0);
        open_session(NODE, "first", RELAY_PROTOCOL_VERSION, &s.again[0]);
        assert_code(s.sessions[NODE].why, ERROR_STREAM_ERROR);
        open_session(NODE, "second", RELAY_PROTOCOL_VERSION, &s.again[1]);
        assert_code(s.again[0].why, ERROR_SESSION_REPLACED);
        assert_int_equal(router.n_sessions, N_MACHINES);
}

static void revoking_a_machine_ends_its_streams_and_its_key(void **state) {
        dial(HUB, "node");
        assert_true(accepts(NODE));
        router_remove_machine(&router, "them", "node");
        assert_non_null(machine(NODE));

        router_remove_machine(&router, "us", "node");
        assert_null(machine(NODE));
        assert_code(s.sessions[NODE].why, ERROR_UNAUTHENTICATED);
        assert_int_equal(s.caller.n_ends, 1);
        assert_int_equal(s.callee.n_ends, 1);
}

static void guests_are_bounded_and_are_no_machines(void **state) {
        const char *account = machines[NODE].account;

        for (unsigned i = 0; i <= GUESTS_PER_ACCOUNT_MAX; i++)
                router_add_machine(&router, account, "", ROLE_NONE, &(Key) { { i, i >> 8, 1 } });

        assert_null(router_authenticate(&router, &(Key) { { 0, 0, 1 } }));
        assert_non_null(router_authenticate(&router, &(Key) { { 1, 0, 1 } }));
        assert_int_equal(router.n_machines, N_MACHINES);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(only_an_accounts_hubs_hear_of_its_nodes),
                TEST(hubs_reach_nodes_and_everyone_reaches_the_owner),
                TEST(only_the_callee_accepts_a_call_and_only_once),
                TEST(one_machine_cannot_use_up_anothers_routes),
                TEST(links_stay_in_the_account_and_are_counted_apart),
                TEST(a_link_outlives_sessions_but_not_a_revocation),
                TEST(a_session_is_replaced_only_by_a_valid_one_and_is_told_by_whom),
                TEST(guests_are_bounded_and_are_no_machines),
                TEST(revoking_a_machine_ends_its_streams_and_its_key),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
