#include "nfltrctl/complete.h"
#include "nfltrctl/verbs.h"

int main(int argc, char **argv) {
        if (argc > 2 && streq(argv[1], "--complete"))
                return complete(verbs, argv + 2);
        return cli_main(argc, argv, verbs, NULL);
}
