#pragma once

#include "base/clock.h"
#include "base/names.h"

#define RELAY_PORT 7443
#define DURATION_MAX (365 * USEC_PER_DAY)

/* Values as people type them in options and configuration files. Each returns 0 or a negative errno. */
int parse_unsigned(const char *s, uint64_t min, uint64_t max, uint64_t *ret);
int parse_bool(const char *s, bool *ret);
/* "90", "1.5s", "10m", "1h 30min". A bare number is seconds. */
int parse_duration(const char *s, usec_t *ret);
/* "4096", "512M", "1.5 GiB". Units are powers of 1024. */
int parse_size(const char *s, uint64_t *ret);
/* "KEY=VALUE", where KEY is a name. Returns the two parts trimmed. */
int parse_pair(const char *s, char ret_key[static NAME_SIZE], char **ret_value);
/* "host", "host:port", "[v6]:port" or a bare IPv6 address. *@port is left alone if none is given. */
int parse_address(const char *s, char **ret_host, uint16_t *port);
char *format_address(const char *host, unsigned port);

/* "3s", "5min", "2h" */
char *format_duration(usec_t duration);
