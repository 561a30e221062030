#pragma once

#include "base/gate.h"
#include "base/ticker.h"
#include "hub/metrics.h"
#include "hub/store.h"
#include "member/member.h"

/* What paired devices may do. Each includes those before it. */
typedef enum RemoteMode {
        REMOTE_OFF,
        REMOTE_VIEW,
        REMOTE_APPROVE,
        REMOTE_ALL,
} RemoteMode;

const char *remote_mode_name(RemoteMode mode);

typedef struct LinkQueue {
        TAILQ_HEAD(, Link) links;
        size_t n;
} LinkQueue;

/* The adapters round the engine: its store, clock, channels and bus. */
typedef struct Manager {
        Daemon *daemon;
        Engine engine;
        Database *db;
        Gate *gate;
        Member member;
        BusService *bus;
        Ticker ticker;
        Totals tally;
        /* The last that the relay has named in this session. */
        char relay_stamp[RANDOM_ID_SIZE];
        /* Since the start, so the store has been held against a stamp. */
        bool has_met_relay;

        /* The call that is being served, while the engine may act on it. */
        sd_bus_message *asking;

        /* links.c */
        TAILQ_HEAD(, Link) links;
        LinkQueue due_links, handshakes;
        Index links_by_name;
        size_t n_links, n_recent_dials;
        sd_event_source *heartbeat, *dial_pause;
        struct Link *next_to_beat;
        bool is_beating, is_dialling;

        /* enrolment.c */
        TAILQ_HEAD(, Visitor) visitors;
        size_t n_visitors;

        /* agent-bus.c */
        TAILQ_HEAD(, Follower) followers;
        size_t n_followers;
        Index changes_by_agent;

        /* feeds.c */
        TAILQ_HEAD(, Feed) feeds;
        size_t n_feeds;
        bool is_feed_poked;
        struct Request *hook_listing;

        /* devices.c */
        struct Devices *devices;
        RemoteMode remote_mode;

        /* backup-bus.c */
        bool is_backing_up;

        /* inspection.c */
        TAILQ_HEAD(, Inspection) inspections;
        size_t n_inspections;
        uint64_t last_inspection;

        /* inbox.c */
        TAILQ_HEAD(, Peek) peeks;
        size_t n_peeks;
} Manager;

/* Call manager_done() even after a failure. */
int manager_init(Manager *m, Daemon *daemon, Error *error);
void manager_done(Manager *m);

/* Reads the files as a reload would, and changes nothing. */
int manager_check_config(const Manager *m, Error *error);

/* The engine with its clock set. Every event goes in through this. */
Engine *manager_engine(Manager *m);

/* Sends @reply once what has been written so far is synced. Takes over @reply. Returns 1. */
int manager_reply(Manager *m, sd_bus_message *call, sd_bus_message *reply);
/* The same with a reply made of these values. */
int manager_reply_values(Manager *m, sd_bus_message *call, const char *types, ...);
/* Takes over @result. */
int manager_reply_json(Manager *m, sd_bus_message *call, Json *result);
