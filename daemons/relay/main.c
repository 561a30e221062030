#include "relay/manager.h"

int main(int argc, char **argv) {
        return daemon_main(argc, argv, "relay", manager_run);
}
