/* The mailbox verbs. api-mailbox.c runs them. */

#include "nfltrctl/relay-verbs.h"
#include "nfltrctl/verbs.h"

const Verb verb_mailbox_append = {
        "mailbox append",
        "MAILBOX TEXT|-",
        "Put an envelope in a mailbox at the relay, and print its seq",
        run_at_relay,
        2,
        2,
        OPTIONS({ "idempotency-key", "KEY", "The same key stores nothing more for 24 hours" },
                { "ttl", "TIME", "Drop it after this long (default and limit: 7d)" }, KEY_FILE_OPTION),
        .details = "- reads the payload, of at most 1 MiB, from standard input. The relay can read it.\n",
};

const Verb verb_mailbox_pull = {
        "mailbox pull",
        "MAILBOX",
        "Print a mailbox's oldest envelopes",
        run_at_relay,
        1,
        1,
        OPTIONS({ "wait", "TIME", "Wait this long for one", 'w' },
                { "max", "N", "At most this many (default and limit: 100)", 'n' },
                { "after", "SEQ", "Only those after this one" },
                { "ack", NULL, "Acknowledge them once they are written" }, KEY_FILE_OPTION),
        .details = "Payloads go to standard output, each ending in a newline, or with --max 1 byte for "
                   "byte. Their\n"
                   "seqs go to standard error. If there is none, the exit status is 4.\n",
};

const Verb verb_mailbox_ack = {
        "mailbox ack",
        "MAILBOX SEQ",
        "Remove every envelope up to and including this one",
        run_at_relay,
        2,
        2,
        OPTIONS(KEY_FILE_OPTION),
};

const Verb verb_mailbox_list = {
        "mailbox list", "", "List the account's mailboxes", run_at_relay, 0, 0, OPTIONS(KEY_FILE_OPTION),
};

const Verb verb_mailbox_delete = {
        "mailbox delete",
        "MAILBOX",
        "Drop a mailbox's envelopes and idempotency keys",
        run_at_relay,
        1,
        1,
        OPTIONS(KEY_FILE_OPTION),
};
