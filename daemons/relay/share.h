#pragma once

#include "net/link.h"
#include "relay/server.h"
#include "relay/share-http.h"
#include "relay/share-rules.h"

/* Public addresses for machines' servers. Nothing is stored: a share lasts as long as its machine's call. */

#define SHARE_CONNECTIONS_MAX 2048

typedef struct Share {
        Manager *manager;
        Exchange *exchange;
        char host[HOST_SIZE];
        LIST_ENTRY(Share) link;
        Link *sessions;
        sd_event_source *expiry;
        bool is_passthrough;
        Restrictions restrictions;
        Site site;
        /* Under Account.visitors. */
        Tally *tally;
        LIST_HEAD(, Visit) visits;
        LIST_HEAD(, Passage) passages;
} Share;

extern const ApiMethod share_methods[];

/* The relay's own address is no share's, however it looks. */
bool is_share_host(const Manager *m, const char *authority);
Share *share_find(const Manager *m, const char *authority);
/* For one more request or passage, and for one more connection. */
bool share_has_room(const Share *share);
bool share_takes_connection(const Share *share);
/* Their machines offer them again, and so learn of a new address. */
void shares_cut(Manager *m);
void shares_add_metrics(const Manager *m, Metrics *out);
void shares_done(Manager *m);

/* An answer of the relay's own. */
typedef struct Refusal {
        unsigned status;
        const char *text, *challenge;
} Refusal;

extern const Refusal share_busy;

/* visit.c: one request. Whether it, or its connection, names a share, and so must get nothing of the
 * relay's.
 */
bool visit_is_meant(const Client *client, const CallHeaders *headers);
/* Returns why the visitor may not come in, or NULL with the share. */
const Refusal *visit_check(const Manager *m, const struct in6_addr *address, const CallHeaders *headers,
                           Share **ret);
/* A gRPC call takes NULL. */
void visit_refuse(Call *call, const Refusal *refusal);
void visit_start(Share *share, Client *client, const struct in6_addr *address, Call *call,
                 const CallHeaders *headers);
void visits_cut(Share *share);
/* A visit may be silent for hours, so only TCP can tell that its visitor has gone. */
void visitor_keep_alive(int fd);

/* passthrough.c. Takes over a new connection if it may be for a share, and else leaves it alone. One that
 * turns out not to be goes to server_take(). */
bool passthrough_take(Manager *m, int fd);
void passages_cut(Share *share);
void passthrough_done(Manager *m);
