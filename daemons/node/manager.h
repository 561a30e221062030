#pragma once

#include "base/gate.h"
#include "base/ticker.h"
#include "member/member.h"
#include "node/helper.h"
#include "node/launcher-client.h"
#include "node/ledger.h"
#include "node/offer.h"
#include "node/sleep.h"

/* The adapters round the ledger: its store, clock, channels, workers and bus. */
typedef struct Manager {
        Daemon *daemon;
        Abilities abilities;
        Channel__Offer *offer;
        bool is_probing;
        Helper *inspection;

        Ledger ledger;
        Database *db;
        Gate *gate;
        Member member;
        BusService *bus;
        LauncherClient *launcher;
        SleepWatch *sleep_watch;
        Ticker ticker;
        unsigned announced_running;
        usec_t full_until;
        /* Of workspaces and mirrors. It saves adding them all up for each turn. */
        uint64_t disk_bytes_at_most;
        uint64_t n_launches;

        /* diagnosis.c */
        LIST_HEAD(, Diagnosis) diagnoses;
        size_t n_diagnoses;

        /* hubs.c */
        TAILQ_HEAD(, Visitor) visitors;
        size_t n_visitors;
        bool is_asleep;

        /* inspection.c */
        TAILQ_HEAD(, Inspection) inspections;
        size_t n_inspections;

        /* watchdog.c */
        TAILQ_HEAD(, Straggler) stragglers;

        /* worker-files.c */
        int spool_directory;
        sd_event_source *spool_watch, *deletion;
        char **turns_to_delete;
        /* Emptied at start-up. */
        char *scratch_directory;
} Manager;

extern const Error disk_full;

/* Call manager_done() even after a failure. */
int manager_init(Manager *m, Daemon *daemon, Error *error);
void manager_done(Manager *m);

/* The ledger with its clock set. Every event goes in through this. */
Ledger *manager_ledger(Manager *m);
/* Asks the launcher what works, unless everything is known to. */
void manager_probe(Manager *m);
/* @reply is NULL if the launcher gave none. */
void manager_take_probe(Manager *m, const Launcher__Reply *reply);
int manager_set_credential(Manager *m, const char *typed, Error *error);

int manager_serve_bus(Manager *m, Error *error);
