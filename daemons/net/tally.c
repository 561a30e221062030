#include "net/tally.h"
#include "base/alloc.h"

Tally *tally_new(Tally *account) {
        Tally *tally = new0(Tally, 1);

        *tally = (Tally) { .n_ref = 1, .account = account ? tally_ref(account) : NULL };
        TAILQ_INIT(&tally->holders);
        return tally;
}

Tally *tally_ref(Tally *tally) {
        tally->n_ref++;
        return tally;
}

Tally *tally_unref(Tally *tally) {
        while (tally && --tally->n_ref == 0)
                free(EXCHANGE(tally, tally->account));
        return NULL;
}

void tally_count_connections(Tally *machine, int change) {
        machine->n_connections += change;
        machine->account->n_connections += change;
}
