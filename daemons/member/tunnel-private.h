#pragma once

#include "member/member.h"
#include "member/tether.h"
#include "net/connector.h"
#include "net/splice.h"

/* No service's name starts so. */
#define CHECK_PREFIX "_check."

#define DIRECT_ADDRESSES_MAX 16

typedef struct Peer Peer;
typedef struct Tie Tie;
typedef TAILQ_HEAD(, Tie) TieList;

/* tunnel-port.c: a listening socket. Zero-initialise it. */
typedef struct Port {
        sd_event *event;
        AcceptHandler handler;
        void *userdata;

        SocketAddress address;
        /* Only with a listener. */
        int fd;
        Listener *listener;
        sd_event_source *retry;
        char *problem;
} Port;

/* Takes over @fd. */
int port_adopt(Port *port, int fd, Error *error);
int port_bind(Port *port, Error *error);
/* Keeps trying. Until it succeeds, Port.problem says why not. */
void port_insist(Port *port);
void port_close(Port *port);

/* tunnel.c: one exposure, forward or dial, and its sessions. */
typedef enum TunnelKind {
        TUNNEL_EXPOSURE,
        TUNNEL_FORWARD,
        TUNNEL_DIAL,
} TunnelKind;

typedef struct Tunnel {
        Tunnels *tunnels;
        TAILQ_ENTRY(Tunnel) link;
        TunnelKind kind;
        /* An exposure's has no machine. */
        ServiceAddress address;
        bool is_stored;
        /* Unless it is stored. */
        Tether *client;

        TAILQ_HEAD(, Flow) flows;
        size_t n_flows;
        /* Why the latest session that ended has failed. */
        char *problem;

        /* An exposure */
        Target target;
        char **allow;
        /* A forward */
        Port port;
        char *listen;
        /* A dial: the client's end of the stream. While we hold it too, the client's death is no clean end.
         */
        int far_end;
} Tunnel;

Tunnel *tunnel_new(Tunnels *tunnels, TunnelKind kind, const ServiceAddress *address);
/* Cuts its sessions and tells its client @why, which is NULL for a dial's clean end. */
void tunnel_end(Tunnel *tunnel, const Error *why);
/* The same, but its client hears nothing, and so asks again. */
Tunnel *tunnel_free(Tunnel *tunnel);
DEFINE_CLEANUP(Tunnel *, tunnel_free)
/* Returns the client's end. */
int tunnel_attach_client(Tunnel *tunnel, Error *error);
/* Carries @fd, which it takes over, to the tunnel's service. */
int tunnel_carry(Tunnel *tunnel, int fd, Error *error);
/* Cuts the sessions of those who are no longer allowed, or all. */
void exposure_review(Tunnel *exposure, bool cuts_all);
Tunnel *exposure_find(const Tunnels *tunnels, const char *service);
bool exposures_allow_any(const Tunnels *tunnels, const Principal *peer);
void exposures_serve(Tunnels *tunnels, const Principal *peer, Call *session, const char *service);

/* tunnel-tie.c: a link to or from a machine, with what carries it, and the trust in its other end. */
struct Tie {
        Tunnels *tunnels;
        TAILQ_ENTRY(Tie) link, peer_link;
        /* NULL at the end that takes sessions. */
        Peer *peer;
        bool is_direct, is_open, was_used;
        usec_t opened;

        Connection *relay;
        Connector *connector;
        /* NULL while there is a connector. */
        Link *wire;
        /* The deadline of the handshake, and then the look at whether it is idle. */
        sd_event_source *timer;

        Call *control;
        Buffer notices;
        bool owes_notice;
};

Tie *tie_dial_relay(Peer *peer);
void tie_dial_direct(Peer *peer, const char *address);
void tie_accept_direct(int fd, void *tunnels);
void tie_close(Tie *tie, const Error *why);
void tie_go_away(Tie *tie, usec_t grace);

/* tunnel-control.c */
void tie_open_control(Tie *tie);
/* Returns false if @session is for something else. */
bool tie_take_control(Tie *tie, Call *session, const char *service);
void tie_end_control(Tie *tie, const Error *why);
/* Sends our revocations and addresses, now or when the last have left. */
void tie_notify(Tie *tie);

/* tunnel-peer.c: a machine that we reach, and the choice of the path to it. */
struct Peer {
        Tunnels *tunnels;
        TAILQ_ENTRY(Peer) link;
        char name[NAME_SIZE];
        TieList ties;

        char **direct_addresses;
        /* A session has gone through the relay since the last probe. */
        bool is_in_demand;
        unsigned n_failures, n_direct_failures;
        usec_t next_dial, next_probe;
        sd_event_source *timer;
        char *problem;
};

/* The link for a new session, which may still be opening. */
int peer_choose_link(Tunnels *tunnels, const char *name, Link **ret, Error *error);
/* The one that is in use, or NULL. */
Tie *peer_best_tie(const Peer *peer);
/* Has a link opened ahead, as long as a forward leads there. */
void peer_expect(Tunnels *tunnels, const char *name);
void peer_poke(Peer *peer);
bool peer_needs_tie(const Peer *peer, const Tie *tie);
void peer_tie_opened(Peer *peer, Tie *tie);
void peer_tie_closed(Peer *peer, const Tie *tie, const Error *why);
void peer_learn_addresses(Peer *peer, char *const *addresses, size_t n);
/* After its ties. */
void peer_free(Peer *peer);
/* Puts a failure on the way to @address in the user's terms. */
void peer_explain(const ServiceAddress *address, const Error *cause, Error *ret);

/* tunnel-store.c */
void tunnels_load(Tunnels *tunnels);
int tunnels_save(const Tunnels *tunnels, Error *error);
/* Makes the tunnels in @text, up to the first mistake. It binds no port. */
int tunnels_parse(Tunnels *tunnels, Bytes text, Error *error);
Json *tunnel_describe(const Tunnel *tunnel);

/* tunnel-check.c */
void check_start(Tunnels *tunnels, Link *link, const ServiceAddress *address, sd_bus_message *call);
void checks_cancel(Tunnels *tunnels);

/* tunnel-status.c */
Json *tunnels_describe(const Tunnels *tunnels);

/* tunnels.c */
struct Tunnels {
        Member *member;
        sd_event *event;
        TunnelSettings settings;
        /* Whose machines the exposures allow. */
        Key fleet_key;

        TAILQ_HEAD(, Tunnel) all;
        TAILQ_HEAD(, Peer) peers;
        TieList ties;
        LIST_HEAD(, ServiceCheck) checks;
        Port direct_port;

        /* It is charged with the buffers of every link. */
        Tally *tally;
        size_t n_tunnels, n_flows, n_flows_max;
        uint64_t n_flows_begun, n_flows_cut, n_denials;
        /* Set once the daemon is stopping. */
        sd_event_source *stop_timer;
};

extern const Error tunnels_stopping;

void tunnels_exit_if_stopped(Tunnels *tunnels);
void tunnels_notify_peers(Tunnels *tunnels);
