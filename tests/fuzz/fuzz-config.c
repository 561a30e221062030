#include "base/config.h"
#include "base/fs.h"
#include "base/node-config.h"
#include "fuzz.h"
#include "nfltrctl/config-edit.h"

/* A key that is set reads back, and the operator's other lines stay. */
static void edit(const Layout *layout) {
        _cleanup_(config_file_done) ConfigFile file = {};
        Error error;

        if (config_file_open(&file, layout, "node", &error) < 0)
                return;

        _cleanup_free_ char *labels = config_file_get(&file, "Labels");
        config_file_set(&file, "Name", "new");

        _cleanup_free_ char *name = config_file_get(&file, "Name"), *same = config_file_get(&file, "Labels");
        assert(streq(name, "new") && streq(strempty(labels), strempty(same)));

        config_file_remove(&file, "Name");
        assert(!config_file_get(&file, "Name"));
}

void fuzz(Bytes input) {
        _cleanup_(node_config_done) NodeConfig config = {};
        Layout layout = { .config = (char *) fuzz_directory() };
        Error error;

        /* Not write_file(), which syncs. */
        _cleanup_free_ char *path = layout_config_path(&layout, "node");
        _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (write_all(fd, input) < 0 || ftruncate(fd, (off_t) input.size) < 0)
                abort();

        edit(&layout);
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
