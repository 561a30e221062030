#pragma once

#include "base/text.h"
#include "net/crypto.h"

/* Version 1 of link, inside its TLS: what the opener sends, then the taker, and so on.
 * Other bytes need another version. */
/* clang-format off */
static const char *const link_recording[] = {
        "505249202a20485454502f322e300d0a0d0a534d0d0a0d0a" /* preface */
        "000012040000000000000300001000000400020000000200000000" /* SETTINGS */
        "00000408000000000000ff0001" /* WINDOW_UPDATE */
        "00001c010400000001200207434f4e4e4543540183a0d5750089aa5a1362c91d93153f0130" /* HEADERS 1 */
        "00001b0104000000030207434f4e4e4543540183a0d5750089aa5a1362c91d93153f0131" /* HEADERS 3 */
        "00001e0104000000050207434f4e4e4543540183a0d5750089aa5a1362c91d93153f84f21009" /* HEADERS 5 */
        "cf"
        "00000400010000000170696e67", /* DATA 1 */

        "00000c040000000000000300001000000400020000" /* SETTINGS */
        "000000040100000000" /* SETTINGS */
        "00000408000000000000ff0001" /* WINDOW_UPDATE */
        "0000020104000000012088" /* HEADERS 1 */
        "00000101040000000388" /* HEADERS 3 */
        "0000360104000000058d0088aa5a1362c5b2c3d988d3ab7c587570d37f00899acac8b5254207" /* HEADERS 5 */
        "317f960800a89b52dabad47f157d2950d5bccab0e1ee5a3d2f"
        "0000080700000000000000000500000000" /* GOAWAY */
        "000004000100000001706f6e67" /* DATA 1 */
        "000000000100000005", /* DATA 5 */

        "000000040100000000" /* SETTINGS */
        "00000403000000000500000008" /* RST_STREAM 5 */
        "0000040300000000036e660001", /* RST_STREAM 3 */
};
/* clang-format on */

static inline void recording_decode(const char *hex, Buffer *out) {
        must_succeed(hex_decode(hex, buffer_reserve(out, strlen(hex) / 2), strlen(hex) / 2) >= 0);
        out->size += strlen(hex) / 2;
}
