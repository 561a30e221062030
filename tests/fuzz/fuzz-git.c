/* What git and repositories say: a bundle's header, an origin, .gitmodules and a submodule's address. */

#include "base/git.h"
#include "base/repository.h"
#include "fuzz.h"
#include "git/submodules.h"

static void read_bundle(Bytes input) {
        _cleanup_strv_ char **commits = NULL;
        int fd = fuzz_file(input);

        if (!memmem(input.data, input.size, "bundle", 6) ||
            git_read_bundle_header(fd, &commits, &commits) < 0)
                return;

        /* They become arguments. */
        STRV_FOREACH(commit, commits)
                assert(commit_is_valid(*commit));

        off_t pack = lseek(fd, 0, SEEK_CUR);
        assert(pack >= 2 && (size_t) pack <= input.size && memcmp(input.data + pack - 2, "\n\n", 2) == 0);
}

static void read_gitmodules(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        _cleanup_strv_ char **settings = strv_split(text, "\n");

        STRV_FOREACH(setting, settings) {
                const char *path, *address = submodule_address(settings, *setting, &path);
                if (!address)
                        continue;

                /* The address is that of the same submodule. */
                _cleanup_free_ char *line = xasprintf(
                        "%.*surl=%s", (int) (path - strlen("path=") - *setting), *setting, address);
                assert(strv_contains(settings, line));
        }
}

void fuzz(Bytes input) {
        read_bundle(input);
        read_gitmodules(input);

        _cleanup_free_ char *configured = fuzz_line(&input), *written = fuzz_line(&input);
        _cleanup_free_ char *origin = git_origin_from(configured), *url = submodule_url(origin, written);
        const char *host = origin ? startswith(origin, "https://") : NULL;

        /* No credential leaves the machine, and no relative address leaves the host. */
        if (!host)
                return;
        size_t host_size = strcspn(host, "/");
        assert(!memchr(host, '@', host_size));
        if (url && (startswith(written, "./") || startswith(written, "../")))
                assert(strncmp(url, origin, strlen("https://") + host_size + 1) == 0);
}

void fuzz_make_seeds(void) {
        fuzz_add_text(
                "# v3 git bundle\n@object-format=sha1\n-0123456789012345678901234567890123456789 base\n"
                "abcdefabcdefabcdefabcdefabcdefabcdefabcd refs/heads/main\n\nPACK");
        fuzz_add_text("https://user:secret@github.com/acme/app.git\n../../other/./lib");
        fuzz_add_text("git@github.com:acme/app\n./../lib");
        fuzz_add_text(
                "submodule.a.b.path=lib\nsubmodule.a.url=x\nsubmodule.a.b.url=../lib\nsubmodule.c.path=c");
        fuzz_add_text("/srv/git/app\n/srv/git/lib");
}
