#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/fs.h"
#include "base/socket.h"

static int unix_socket(const char *path, int type, bool listens) {
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        _cleanup_close_ int parent = -1, fd = errno_result(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));

        if (fd < 0)
                return fd;

        if (strlen(path) < sizeof(address.sun_path))
                STRING_COPY(address.sun_path, path);
        else {
                parent = open_dirname(path, O_PATH);
                if (parent < 0)
                        return parent;
                snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d%s", parent,
                         strempty(strrchr(path, '/')));
        }

        if (!listens)
                return connect(fd, &address, sizeof(address)) < 0 ? -errno : TAKE_FD(fd);

        (void) unlink(path);
        if (fchmod(fd, 0600) < 0 || bind(fd, &address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
                return -errno;
        return TAKE_FD(fd);
}

int unix_connect(const char *path, int type) {
        return unix_socket(path, type, false);
}

int unix_listen(const char *path, int type) {
        return unix_socket(path, type, true);
}

void socket_set_reset_on_close(int fd, bool is_on) {
        (void) setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger) { is_on }, sizeof(struct linger));
}
