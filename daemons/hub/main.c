#include "hub/manager.h"

int main(int argc, char **argv) {
        return daemon_main(argc, argv, "hub", manager_run);
}
