#pragma once

#include "base/bus-service.h"
#include "net/doorway.h"
#include "net/grpc.h"
#include "relay/blob-store.h"
#include "relay/router.h"
#include "relay/store.h"
#include "relay/strangers.h"

typedef struct ApiMethod ApiMethod;

typedef struct RelayConfig {
        char *address;
        char *certificate, *private_key;
        /* Without Pin=, tokens pin only a certificate that the relay has made itself. */
        bool pin, has_pin;
        char *share_domain, *share_certificate, *share_private_key;
        BlobConfig blobs;
} RelayConfig;

/* What the configuration and the certificates make of ShareDomain=. The name is empty if there is none. */
typedef struct ShareDomain {
        char name[256];
        SSL_CTX *tls;
        bool is_self_signed;
        Key pin;
} ShareDomain;

/* See share.h. */
typedef struct Shares {
        LIST_HEAD(, Share) all;
        Index by_host;
        size_t n, n_passthrough;
        uint64_t n_visits, n_refusals;
        /* The relay's end of their links. */
        struct Identity *identity;
        Strangers arrivals;
        SSL_CTX *hello_context;
} Shares;

typedef struct Manager {
        Daemon *daemon;
        RelayConfig config;
        /* What goes into tokens. The host is empty until Address= is set. */
        RelayAddress address;
        SSL_CTX *tls;
        ShareDomain share_domain;
        /* Of the files behind those, or of those that were last found unusable. */
        char *tls_files_version;
        sd_event_source *tls_timer;

        Router router;
        Store *store;
        struct MailService *mail;
        BlobStore *blobs;
        Shares shares;
        BusService *bus;
        sd_bus_message *backup_call;
        sd_event_source *status_source;

        /* Tables of methods, then NULL. */
        const ApiMethod *const *services;
        LIST_HEAD(, Exchange) waiting;
        size_t n_waiting;

        Doorway *doorway;
        TAILQ_HEAD(, Client) clients;
        size_t n_clients;
        uint64_t last_serial;
        Strangers strangers;
        uint64_t n_unknown_keys, n_limit_hits, n_bytes_forwarded;

        /* Zero unless the relay is draining. */
        usec_t drain_deadline;
        sd_event_source *drain_timer;
} Manager;

int manager_run(Daemon *daemon, Error *error);
/* Reads the files as a reload would, and changes nothing. */
int manager_check_config(const Manager *m, Error *error);
/* The number of machines or sessions has changed. */
void manager_changed(Manager *m);

/* The daemon's on_stop. */
void manager_drain(void *userdata);

int manager_serve_bus(Manager *m, Error *error);
int backup_method(sd_bus_message *call, void *userdata, sd_bus_error *bus_error);
/* Sets Manager.tls, address and share_domain, or fails and changes nothing. Connections keep what they have.
 */
int manager_set_up_tls(Manager *m, const RelayConfig *config, Error *error);
