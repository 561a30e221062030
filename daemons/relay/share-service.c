#include "base/log.h"
#include "base/parse.h"
#include "relay/share.h"

#define SHARES_PER_MACHINE_MAX 32
#define SHARES_PER_ACCOUNT_MAX 256
#define VISITS_PER_SHARE_MAX ((size_t) 1024)
#define VISITS_PER_ACCOUNT_MAX ((size_t) 8192)
#define CONNECTIONS_PER_ACCOUNT_MAX 8192
#define OFFER_SIZE_MAX (8 * KIB)
#define HTTPS_PORT 443

static const Error withdrawn = { ERROR_STREAM_ERROR, "The relay has ended the share's stream." };

bool is_share_host(const Manager *m, const char *authority) {
        char host[HOST_SIZE];

        return share_host_parse(authority, host) && !strcaseeq(host, m->address.host);
}

Share *share_find(const Manager *m, const char *authority) {
        char host[HOST_SIZE];

        return share_host_parse(authority, host) ? INDEX_FIND(&m->shares.by_host, host, Share, host) : NULL;
}

bool share_has_room(const Share *s) {
        Error ignored;

        /* A visit is two calls, and the visitor's may outlast the session. */
        return link_count_sessions(s->sessions) < VISITS_PER_SHARE_MAX &&
               s->tally->n_calls < 4 * VISITS_PER_SHARE_MAX &&
               s->tally->account->n_calls < 2 * VISITS_PER_ACCOUNT_MAX &&
               link_check_room(s->sessions, &ignored) >= 0;
}

bool share_takes_connection(const Share *s) {
        return s->tally->n_connections < SHARE_CONNECTIONS_MAX &&
               s->tally->account->n_connections < CONNECTIONS_PER_ACCOUNT_MAX;
}

static void share_end(Share *s, const Error *why) {
        Shares *shares = &s->manager->shares;

        LIST_REMOVE(s, link);
        index_remove(&shares->by_host, s->host);
        shares->n--;
        shares->n_passthrough -= s->is_passthrough;

        visits_cut(s);
        passages_cut(s);
        if (s->sessions)
                link_close(s->sessions, why);
        exchange_answer(s->exchange, NULL);
        sd_event_source_disable_unref(s->expiry);
        tally_unref(s->tally);
        free(s->site.public_host);
        free(s->site.local_host);
        free(s);
}

void shares_cut(Manager *m) {
        LIST_FOREACH_SAFE(s, &m->shares.all, link)
                share_end(s, &withdrawn);
}

/* The machine is revoked, or the relay drains. */
static void on_interrupted(Exchange *x) {
        share_end(x->userdata, &withdrawn);
}

static int on_expired(sd_event_source *source, usec_t now, void *userdata) {
        share_end(userdata, &(Error) { ERROR_TUNNEL_CLOSED, "The share has expired." });
        return 0;
}

/* The call that carries the link has shown whose it is. */
static int on_link_open(Link *link, const Principal *peer, void *userdata, Error *error) {
        return 0;
}

static void on_link_close(Link *link, const Error *error, void *userdata) {
        Share *s = userdata;

        s->sessions = NULL;
        share_end(s, NULL);
}

static int check_room(const Exchange *x, Error *error) {
        size_t n_of_account = 0, n_of_machine = 0;
        const Share *s;

        LIST_FOREACH(s, &x->manager->shares.all, link)
                if (s->exchange->account == x->account) {
                        n_of_account++;
                        n_of_machine += s->exchange->caller == x->caller;
                }
        if (n_of_machine >= SHARES_PER_MACHINE_MAX || n_of_account >= SHARES_PER_ACCOUNT_MAX)
                return error_set(error, ERROR_LIMIT_EXCEEDED,
                                 "A machine may have %d shares, and its account %d. Remove one.",
                                 SHARES_PER_MACHINE_MAX, SHARES_PER_ACCOUNT_MAX);
        return 0;
}

static Site site_new(const Manager *m, const char *host, const Share__Offer *offer) {
        char *authority =
                m->address.port == HTTPS_PORT ? xstrdup(host) : format_address(host, m->address.port);

        return (Site) { authority, xstrdup(isempty(offer->host) ? authority : offer->host),
                        .is_guarded = offer->scheme != SHARE__SCHEME__SCHEME_NONE,
                        .is_under_page = host_is_under(host, m->address.host) };
}

static void send_address(const Share *s) {
        _cleanup_free_ char *url = xasprintf("https://%s/", s->site.public_host);
        const ShareDomain *domain = &s->manager->share_domain;
        Share__Address address = SHARE__ADDRESS__INIT;

        address.url = url;
        if (domain->is_self_signed && !s->is_passthrough)
                address.pin = proto_field(KEY_BYTES(domain->pin));
        call_send(s->exchange->call, &address);
}

static void share_begin(Exchange *x, const char *host, const Restrictions *restrictions) {
        static const LinkHandler handler = { .on_open = on_link_open, .on_close = on_link_close };
        const Share__Offer *offer = x->request;
        Manager *m = x->manager;
        Share *s = x->userdata = new0(Share, 1);

        *s = (Share) { m,
                       x,
                       .is_passthrough = offer->passthrough,
                       .restrictions = *restrictions,
                       .site = site_new(m, host, offer),
                       .tally = tally_new(x->account->visitors) };
        STRING_COPY(s->host, host);
        LIST_INSERT_HEAD(&m->shares.all, s, link);
        index_add(&m->shares.by_host, s->host);
        m->shares.n++;
        m->shares.n_passthrough += s->is_passthrough;
        m->shares.identity = m->shares.identity ?: identity_new();

        timer_arm(m->daemon->event, &s->expiry, offer->lifetime_ms * USEC_PER_MSEC, on_expired, s);
        exchange_wait(x, USEC_INFINITY, on_interrupted);
        send_address(s);
        s->sessions = link_on_call(m->daemon->event, TAKE_PTR(x->call),
                                   &(LinkSettings) { m->shares.identity, .tally = s->tally }, &handler, s);
}

static int serve_offer(Exchange *x, const void *request, Error *error) {
        const Share__Offer *offer = request;
        Manager *m = x->manager;
        Restrictions restrictions;
        char name[RANDOM_ID_SIZE];

        if (restrictions_from_offer(offer, &restrictions, error) < 0)
                return -EINVAL;
        if (isempty(m->share_domain.name))
                return error_set(
                        error, ERROR_NO_SHARE_DOMAIN,
                        "The relay has no domain for shares. Its operator must point *.DOMAIN at it "
                        "in DNS, set ShareDomain=DOMAIN in relay.conf, with ShareCertificate= and "
                        "SharePrivateKey= for that wildcard, and reload it.");

        share_name_of(&restrictions.secret, name);
        _cleanup_free_ char *host = xasprintf("%s.%s%s", name, offer->passthrough ? PASSTHROUGH_PREFIX : "",
                                              m->share_domain.name);

        /* Its machine has given that call up before the relay has. */
        Share *old = share_find(m, host);
        if (old)
                share_end(old, &withdrawn);
        if (check_room(x, error) < 0)
                return -EDQUOT;

        share_begin(x, host, &restrictions);
        log_record(RECORD(SHARED, .machine = x->caller->name, .account = x->account->name),
                   "%s/%s serves the share %.8s.", x->account->name, x->caller->name, name);
        return 0;
}

const ApiMethod share_methods[] = {
        { "/nfltr.share.v1.Shares/Serve", NULL, &share__offer__descriptor, ANY_MACHINE, serve_offer,
          OFFER_SIZE_MAX },
        {},
};

void shares_add_metrics(const Manager *m, Metrics *out) {
        size_t n_visits = 0;
        const Share *s;

        LIST_FOREACH(s, &m->shares.all, link)
                n_visits += link_count_sessions(s->sessions);

        metrics_add(out, "shares", m->shares.n, "Shares that machines serve.");
        metrics_add(out, "share_visits_open", n_visits,
                    "Their open requests, and connections passed through.");
        metrics_add(out, "share_visits_total", m->shares.n_visits, "Those that were sent to a machine.");
        metrics_add(out, "share_refusals_total", m->shares.n_refusals, "Those that were not.");
}

void shares_done(Manager *m) {
        shares_cut(m);
        passthrough_done(m);
        identity_free(m->shares.identity);
}
