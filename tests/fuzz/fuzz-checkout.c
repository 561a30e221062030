/* What a worker reads of a repository: git's listings, and .gitattributes. */

#include "agent/plumbing.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        _cleanup_free_ char *text = fuzz_string(input), *with_lfs = xasprintf("%s\n*.bin filter=lfs", text);
        _cleanup_buffer_ Buffer records = {};
        size_t n_read = 0;

        assert(!attributes_use_lfs(text) || strstr(text, "filter=lfs"));
        assert(attributes_use_lfs(with_lfs));

        buffer_append(&records, input);
        RECORD_FOREACH(record, &records) {
                _cleanup_free_ char *id = entry_id(record), *commit = git_gitlink_commit(record);
                _cleanup_free_ char *entry = xasprintf("100644 abc 0\t%s", record);

                assert(!strchr(id, ' ') && strlen(entry_path(record)) <= strlen(record));
                assert(!commit || !strchr(commit, '\t'));
                /* The repository chooses the names. */
                assert(streq(entry_path(entry), record));
                n_read += strlen(record) + 1;
        }
        assert(n_read == input.size || n_read == input.size + 1);
}

void fuzz_make_seeds(void) {
        static const char listing[] = "100644 abc 0\t.gitattributes\0"
                                      "160000 def 0\tlib\0";

        fuzz_add_seed(BYTES(listing, sizeof(listing) - 1));
        fuzz_add_text("160000 commit 0123456789012345678901234567890123456789\tlib");
        fuzz_add_text("# *.a filter=lfs\r\n \n*.psd\tfilter=lfs -text\n");
}
