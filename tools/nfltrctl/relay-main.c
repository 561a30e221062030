/* nfltr-api: the verbs that talk to the relay, or sign. */

#include "nfltrctl/approve.h"
#include "nfltrctl/relay-access.h"
#include "nfltrctl/verbs.h"

static const struct {
        const Verb *verb;
        RelayVerb *run;
} relay_verbs[] = {
        { &verb_mailbox_append, api_mailbox_append },
        { &verb_mailbox_pull, api_mailbox_pull },
        { &verb_mailbox_ack, api_mailbox_ack },
        { &verb_mailbox_list, api_mailbox_list },
        { &verb_mailbox_delete, api_mailbox_delete },
        { &verb_presence, api_presence },
        { &verb_blob_put, api_blob_put },
        { &verb_blob_get, api_blob_get },
        { &verb_blob_list, api_blob_list },
        { &verb_blob_delete, api_blob_delete },
};

static int run(const Cli *cli, Error *error) {
        _cleanup_(relay_access_done) RelayAccess relay = {};

        if (cli->verb == &verb_approve || cli->verb == &verb_grant)
                return (cli->verb == &verb_approve ? run_approve : run_grant)(cli, error);

        for (size_t i = 0; i < ELEMENTSOF(relay_verbs); i++)
                if (relay_verbs[i].verb == cli->verb)
                        return relay_access_open(&relay, cli, error) < 0 ?
                                       -EIO :
                                       relay_verbs[i].run(cli, &relay, error);
        return error_set(error, ERROR_INVALID_ARGUMENT, "Run this as `nfltrctl %s`.", cli->verb->name);
}

int main(int argc, char **argv) {
        return cli_main(argc, argv, verbs, run);
}
