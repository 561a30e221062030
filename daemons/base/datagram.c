#include <sys/socket.h>

#include "base/alloc.h"
#include "base/datagram.h"

typedef union Control {
        struct cmsghdr header;
        uint8_t space[CMSG_SPACE(DATAGRAM_FDS_MAX * sizeof(int))];
} Control;

void datagram_fds_done(DatagramFds *fds) {
        while (fds->n > 0)
                safe_close(fds->fds[--fds->n]);
}

int datagram_send(int fd, Bytes data, const int *fds, size_t n_fds) {
        struct msghdr message = { .msg_iov = &(struct iovec) { (void *) data.data, data.size },
                                  .msg_iovlen = 1 };
        Control control = { .space = {} };

        assert(n_fds <= DATAGRAM_FDS_MAX);

        if (n_fds > 0) {
                control.header = (struct cmsghdr) { .cmsg_len = CMSG_LEN(n_fds * sizeof(int)),
                                                    .cmsg_level = SOL_SOCKET,
                                                    .cmsg_type = SCM_RIGHTS };
                memcpy(CMSG_DATA(&control.header), fds, n_fds * sizeof(int));
                message.msg_control = &control;
                message.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
        }
        return errno_result(sendmsg(fd, &message, MSG_NOSIGNAL));
}

int datagram_receive(int fd, void *data, size_t size, DatagramFds *ret_fds) {
        Control control;
        struct msghdr message = {
                .msg_iov = &(struct iovec) { data, size },
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = CMSG_LEN(sizeof(ret_fds->fds)),
        };

        int n = errno_result(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
        if (n < 0)
                return n;

        *ret_fds = (DatagramFds) { .fds = { [0 ... DATAGRAM_FDS_MAX - 1] = -1 } };

        const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
                ret_fds->n = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
                memcpy(ret_fds->fds, CMSG_DATA(header), ret_fds->n * sizeof(int));
        }
        return n;
}
