/* For `nfltrctl doctor`: whether the node can read a repository. */

#include "base/repository.h"
#include "git/checkout.h"
#include "git/operations.h"

static int list_remote(const char *url, Error *error) {
        Git git = { .directory = "/", .failure = ERROR_WORKSPACE_FAILED };

        return GIT(&git, NULL, error, "-c", "http.followRedirects=false", "ls-remote", "--", url, "HEAD");
}

int check_repository(const Git__Request *request, Error *error) {
        _cleanup_free_ char *directory = NULL;
        Error ignored;

        if (request->url[0] == '/') {
                _cleanup_git_ Git checkout = checkout_git(request->url);

                return checkout_open(&checkout, &directory, error);
        }

        _cleanup_free_ char *url = repository_url(request->url),
                            *ssh = xasprintf("ssh://git@%s", request->url);

        /* A bare name stands for either way to that host. */
        int r = list_remote(url, error);
        return r < 0 && !strchr(request->url, ':') && list_remote(ssh, &ignored) >= 0 ? 0 : r;
}
