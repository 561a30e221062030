/* What people type for tunnels, and the file that keeps them. */

#include "base/text.h"
#include "fuzz.h"
#include "member/tunnel-private.h"

static void try_text(const char *text) {
        _cleanup_strv_ char **allow = NULL;
        SocketAddress address, same;
        TunnelSettings settings;
        ServiceAddress service;
        Error error;

        assert(service_address_parse(text, &service, &error) < 0 ||
               (name_is_valid(service.machine) && name_is_valid(service.service)));
        if (allow_parse(text, &allow, &error) >= 0)
                assert(!allow_permits(allow, "x", "node") || strpbrk(text, "*?xX:"));

        if (socket_address_parse(text, "localhost", &address, &error) >= 0) {
                _cleanup_free_ char *formatted = socket_address_format(&address);

                assert(socket_address_parse(formatted, "", &same, &error) >= 0);
                assert(memcmp(&address.v6, &same.v6, sizeof(same.v6)) == 0);
        }

        (void) setting_parse_direct_listen(text, &settings.direct_listen);
        (void) setting_parse_direct_address(text, settings.direct_address);
        assert(setting_parse_dead_peer(text, &settings.dead_after) ||
               (settings.dead_after >= LINK_DEAD_AFTER_MIN && settings.dead_after <= LINK_DEAD_AFTER_MAX));
}

static void try_file(Bytes input) {
        static Daemon daemon;
        const Tunnel *t;
        Error error;

        assert(daemon.event || sd_event_new(&daemon.event) >= 0);

        Member member = { &daemon };
        Tunnels *tunnels = tunnels_new(&member);

        (void) tunnels_parse(tunnels, input, &error);
        TAILQ_FOREACH(t, &tunnels->all, link) {
                assert(t->is_stored && name_is_valid(t->address.service));
                assert(t->kind == TUNNEL_FORWARD ? name_is_valid(t->address.machine) && t->listen :
                                                   !!t->allow);
                json_object_put(tunnel_describe(t));
        }
        tunnels_free(tunnels);
}

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);

        try_text(text);
        try_file(input);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("build1/web");
        fuzz_add_text("role:hub, ci-*");
        fuzz_add_text("[::1]:8080");
        fuzz_add_text("localhost:0");
        fuzz_add_text("patient");
        fuzz_add_text(
                "{'version':1,'fleet':'0000000000000000000000000000000000000000000000000000000000000000',"
                "'tunnels':[{'kind':'expose','service':'a','target':'unix:/a','allow':'role:hub'},"
                "{'kind':'forward','machine':'m','service':'a','listen':'127.0.0.1:1'}]}");
}
