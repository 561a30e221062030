#include "base/config.h"
#include "base/fs.h"
#include "base/node-config.h"
#include "fuzz.h"

static Layout layout;

static void remove_directory(void) {
        (void) remove_tree(layout.config);
}

void fuzz(Bytes input) {
        _cleanup_(node_config_done) NodeConfig config = {};
        Error error;

        if (!layout.config) {
                layout.config = must(mkdtemp(xstrdup("/tmp/nfltr-fuzz-XXXXXX")));
                atexit(remove_directory);
        }

        /* Not write_file(), which syncs. */
        _cleanup_free_ char *path = layout_config_path(&layout, "node");
        _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (write_all(fd, input) < 0 || ftruncate(fd, (off_t) input.size) < 0)
                abort();

        if (config_load(&layout, "node", node_settings, &config, &error) < 0)
                assert(startswith(error.message, path));
        else
                (void) node_config_verify(&config, &error);
}

void fuzz_make_seeds(void) {
        fuzz_add_text("\xef\xbb\xbf# "
                      "c\r\n[Node]\r\nName=n\r\nLabels=a=b,c=d\nHarness=shell\nHarness=x=y\nHarness=\n");
        for (const Setting *setting = node_settings; setting->key; setting++) {
                _cleanup_free_ char *line = xasprintf("%s=1\n", setting->key);

                fuzz_add_text(line);
        }
}
