#pragma once

#include "base/bus-service.h"
#include "base/metrics.h"
#include "member/channel.h"
#include "member/joiner.h"
#include "member/tunnels.h"
#include "member/uplink.h"
#include "net/request.h"

/* What a hub and a node have in common: an identity, the way to get one, and a session at the relay. */
typedef struct MemberHandler {
        /* The main object, which gets MEMBER_INTERFACE. */
        const char *path;
        bool is_node;
        /* on_change is also called when the identity is new. */
        UplinkHandler uplink;
        /* More keys are revoked. */
        void (*on_revocations)(void *userdata);
        /* Optional. The machine is about to change relays, and stays if this fails. */
        int (*on_leaving_relay)(void *userdata, Error *error);
} MemberHandler;

struct Member {
        Daemon *daemon;
        const MemberHandler *handler;
        void *userdata;
        /* Set by the owner once it exists. */
        BusService *bus;

        /* channels.identity and the uplink are NULL until the machine has joined. */
        ChannelGroup channels;
        Uplink *uplink;

        char *announced;
        bool is_connected;
        uint64_t n_sessions_lost;
        /* The relay has taken the deputy's key in this session. */
        bool has_deputy;

        Joiner joiner;
        Tunnels *tunnels;
        struct Sharer *sharer;

        /* relay-check.c */
        LIST_HEAD(, RelayCheck) relay_checks;
        size_t n_relay_checks;
};

int member_init(Member *member, Daemon *daemon, const MemberHandler *handler, void *userdata, Error *error);
/* The owner frees its channels first. */
void member_done(Member *member);

char *member_state_file(const Member *member, const char *name);
/* For the files of tunnels and shares. Turns matter more, so one that @parse refuses is only moved aside. */
int member_load_list(const Member *member, const char *name,
                     int (*parse)(void *userdata, Bytes file, Error *error), void *userdata);
int member_save_list(const Member *member, const char *name, Bytes file, Error *error);
/* Takes over @identity, stores it, and connects with it. @uid has asked for that, if anyone has. */
int member_become(Member *member, Identity *identity, const char *uid, Error *error);

int member_add_object(Member *member, sd_bus *bus);
/* For the owner's on_change: tells the journal and the bus. */
void member_announce(Member *member);
/* HOST:PORT, or empty. */
char *member_relay_name(const Member *member);
/* One sentence on the connection, for STATUS=. */
char *member_describe(const Member *member);
void member_add_metrics(const Member *member, Metrics *out);
int member_require_joined(const Member *member, Error *error);
/* Calls the relay on the session's connection, which must be up. */
Request *member_ask(const Member *member, const char *path, const void *request,
                    const ProtobufCMessageDescriptor *response_type, ResponseHandler handler,
                    void *userdata);

/* The bus method GetKey. */
int deputy_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);

/* Owner only: revokes @key for good, and tells every connected peer. */
int member_revoke(Member *member, const Key *key, Error *error);

static inline Identity *member_identity(const Member *member) {
        return member->channels.identity;
}
