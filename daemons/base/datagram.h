#pragma once

#include "base/bytes.h"

#define DATAGRAM_FDS_MAX 5

/* The descriptors that came with a datagram. The other places hold -1, and the kernel closes any more. */
typedef struct DatagramFds {
        int fds[DATAGRAM_FDS_MAX];
        size_t n;
} DatagramFds;

void datagram_fds_done(DatagramFds *fds);

int datagram_send(int fd, Bytes data, const int *fds, size_t n_fds);
/* Returns how much of @data it filled, or a negative errno. */
int datagram_receive(int fd, void *data, size_t size, DatagramFds *ret_fds);
