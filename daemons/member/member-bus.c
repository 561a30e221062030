#include "member/member.h"
#include "member/relay-check.h"
#include "member/sharer.h"

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *property,
                        sd_bus_message *reply, void *userdata, sd_bus_error *error) {
        const Member *m = userdata;
        const Principal *self = member_identity(m) ? &member_identity(m)->self : &(Principal) {};
        _cleanup_free_ char *relay = member_relay_name(m);

        if (streq(property, "Connected"))
                return sd_bus_message_append(reply, "b", uplink_connection(m->uplink) != NULL);
        if (streq(property, "Joining"))
                return sd_bus_message_append(reply, "b", m->joiner.is_persistent);
        if (streq(property, "JoinError"))
                return sd_bus_message_append(reply, "s", error_name(m->joiner.problem.code));
        if (streq(property, "JoinProblem"))
                return sd_bus_message_append(reply, "s", m->joiner.problem.message);
        if (streq(property, "Name"))
                return sd_bus_message_append(reply, "s", self->name);
        if (streq(property, "Role"))
                return sd_bus_message_append(reply, "s", role_name(self->role));
        return sd_bus_message_append(reply, "s",
                                     streq(property, "Relay") ? relay : uplink_problem(m->uplink));
}

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        BUS_PROPERTY("Name", "s", get_property),
        BUS_PROPERTY("Role", "s", get_property),
        BUS_PROPERTY("Relay", "s", get_property),
        BUS_PROPERTY("Connected", "b", get_property),
        BUS_PROPERTY("Problem", "s", get_property),
        BUS_PROPERTY("Joining", "b", get_property),
        BUS_PROPERTY("JoinError", "s", get_property),
        BUS_PROPERTY("JoinProblem", "s", get_property),
        BUS_METHOD("Join", SD_BUS_ARGS("s", token, "s", name), SD_BUS_RESULT("s", joined_name),
                   joiner_method_join),
        BUS_METHOD("StartJoin", SD_BUS_ARGS("s", token, "s", name), SD_BUS_NO_RESULT, joiner_method_start),
        BUS_METHOD("CheckRelay", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", findings), relay_check_method),
        BUS_METHOD("GetKey", SD_BUS_NO_ARGS, SD_BUS_RESULT("s", key_file, "b", confirmed), deputy_method),
        SD_BUS_VTABLE_END,
};

int member_add_object(Member *m, sd_bus *bus) {
        int r = sd_bus_add_object_vtable(bus, NULL, m->handler->path, MEMBER_INTERFACE, vtable, m);

        if (r >= 0)
                r = sharer_add_object(m, bus);
        return r < 0 ? r : tunnels_add_object(m->tunnels, bus);
}
