#include "net/tally.h"
#include "base/alloc.h"

#define ACCOUNT_BYTES_MAX (256 * MIB)

Tally *tally_new(Tally *account) {
        Tally *tally = new0(Tally, 1);

        *tally = (Tally) { .n_ref = 1,
                           .account = account ? tally_ref(account) : NULL,
                           .n_bytes_max = ACCOUNT_BYTES_MAX };
        TAILQ_INIT(&tally->holders);
        return tally;
}

Tally *tally_new_alone(size_t n_bytes_max) {
        Tally *account = tally_new(NULL), *machine = tally_new(account);

        account->n_bytes_max = n_bytes_max;
        tally_unref(account);
        return machine;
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
