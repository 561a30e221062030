#pragma once

#include "base/bytes.h"

#define WHITESPACE " \t\r\n"

bool text_is_utf8(Bytes text);
/* How many bytes it has before the first that is DEL or not ASCII. */
size_t text_ascii_size(Bytes text);
/* Not a control character other than newline and tab, a change of direction, or a noncharacter. */
bool text_is_printable(uint32_t c);
/* Appends @text with U+FFFD in place of whatever is not UTF-8. */
void text_append_utf8(Buffer *out, Bytes text);
/* The same, with control characters other than newline and tab spelled out, so that a terminal shows
 * them rather than obeys them. */
void text_append_printable(Buffer *out, Bytes text);
/* One printable line of at most @size_max bytes, ending in "…" if it was cut. Safe for logs and D-Bus. */
char *text_line(Bytes text, size_t size_max);
/* At most @size_max bytes of @text, not ending inside a character. */
Bytes text_head(Bytes text, size_t size_max);
/* @text less a character that is cut off at its end. */
Bytes text_whole_characters(Bytes text);

Bytes text_skip_bom(Bytes text);
/* Drops a byte order mark and the white space at both ends. */
Bytes text_trim(Bytes text);
/* What a person typed or pasted, trimmed. */
char *text_trimmed(const char *s);

/* @out takes 2 * bytes.size + 1 characters. */
void hex_encode(Bytes bytes, char *out);
/* Fails unless @hex holds exactly @size bytes. */
int hex_decode(const char *hex, uint8_t *out, size_t size);
/* In place. A % that starts no %XX stays. */
void percent_decode(char *text);
/* Only what a header cannot hold. */
char *percent_encode(const char *text);
