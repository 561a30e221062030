#include "node/manager.h"

int main(int argc, char **argv) {
        return daemon_main(argc, argv, "node", manager_run);
}
