#pragma once

#include "base/error.h"
#include "net/tls.h"

#define KEY_FILE_SIZE_MAX (16 * KIB)

/* All that a script needs to reach its relay. As text it is a configuration file for `curl -K`. */
typedef struct KeyFile {
        RelayAddress relay;
        Key key;
} KeyFile;

char *key_file_format(const KeyFile *file);
/* The same for the sender of a bearer hook, with its URL. */
char *hook_curl_config(const RelayAddress *relay, const char *hook_id, const char *secret);
/* Other options of curl's are ignored. */
int key_file_parse(Bytes text, KeyFile *ret, Error *error);
