#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* These work with paths longer than sockaddr_un allows. @type may include SOCK_NONBLOCK. */
int unix_connect(const char *path, int type);
int unix_listen(const char *path, int type);
/* While it is on, closing a TCP socket resets its connection, and so does the death of the process. */
void socket_set_reset_on_close(int fd, bool is_on);
