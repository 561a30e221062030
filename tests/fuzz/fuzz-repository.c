#include "base/repository.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input);
        _cleanup_free_ char *name = repository_name(text), *pattern = repository_pattern(text);

        assert(!(ref_is_valid(text) || commit_is_valid(text)) ||
               (text[0] != '-' && !strstr(text, "..") && !strpbrk(text, " \n:^~?*[\\")));
        if (pattern)
                (void) repository_matches((char *[]) { pattern, NULL }, "github.com/acme/app");
        if (!name)
                return;

        /* What git is given names the repository that was checked. */
        _cleanup_free_ char *url = repository_url(text), *again = repository_name(url);

        assert(again && streq(name, again));
        assert(url[0] != '-' && !strstr(name, "/../") && !strpbrk(name, "*?[\\% \n"));
}

void fuzz_make_seeds(void) {
        fuzz_add_text("https://user@GitHub.com:443/acme/app.git");
        fuzz_add_text("git@github.com:acme/app");
        fuzz_add_text("file:///srv/git/app");
        fuzz_add_text("gitlab.com:8443/acme/**");
}
