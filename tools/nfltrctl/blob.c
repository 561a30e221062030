#include "nfltrctl/relay-verbs.h"
#include "nfltrctl/verbs.h"

const Verb verb_blob_put = {
        "blob put",
        "FILE|-",
        "Store a file at the relay, and print its SHA-256",
        run_at_relay,
        1,
        1,
        OPTIONS(KEY_FILE_OPTION),
        .details = "It resumes after a cut connection, and so does running it again. For a blob that the "
                   "relay\n"
                   "holds, it only refreshes the retention.\n",
};

const Verb verb_blob_get = {
        "blob get",
        "SHA256",
        "Read a blob, and verify it",
        run_at_relay,
        1,
        1,
        OPTIONS({ "output", "FILE", "Write this file, which appears only once it is verified", 'o' },
                KEY_FILE_OPTION),
        .details = "It resumes after a cut connection, and with --output so does running it again. On "
                   "standard\n"
                   "output the bytes come before the verdict, so check the exit status.\n",
};

const Verb verb_blob_list = { "blob list",
                              "",
                              "List the account's blobs and unfinished uploads",
                              run_at_relay,
                              0,
                              0,
                              OPTIONS(KEY_FILE_OPTION) };

const Verb verb_blob_delete = {
        "blob delete",           "SHA256", "Drop a blob or an unfinished upload", run_at_relay, 1, 1,
        OPTIONS(KEY_FILE_OPTION)
};
