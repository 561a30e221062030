#include "relay/strangers.h"
#include "base/alloc.h"
#include "base/names.h"

struct Origin {
        char address[NAME_SIZE];
        TAILQ_HEAD(, Stranger) strangers;
        size_t n;
};

Stranger *strangers_add(Strangers *strangers, Stranger *stranger, const char *address) {
        Origin *origin = INDEX_FIND(&strangers->origins, address, Origin, address);

        if (!origin) {
                origin = new0(Origin, 1);
                STRING_COPY(origin->address, address);
                TAILQ_INIT(&origin->strangers);
                index_add(&strangers->origins, origin->address);
        }

        stranger->origin = origin;
        TAILQ_INSERT_TAIL(&origin->strangers, stranger, origin_link);
        TAILQ_INSERT_TAIL(&strangers->all, stranger, link);
        origin->n++;
        strangers->n++;

        if (origin->n > STRANGERS_PER_ADDRESS_MAX)
                return TAILQ_FIRST(&origin->strangers);
        return strangers->n > STRANGERS_MAX ? TAILQ_FIRST(&strangers->all) : NULL;
}

void strangers_remove(Strangers *strangers, Stranger *stranger) {
        Origin *origin = TAKE_PTR(stranger->origin);

        if (!origin)
                return;

        TAILQ_REMOVE(&origin->strangers, stranger, origin_link);
        TAILQ_REMOVE(&strangers->all, stranger, link);
        strangers->n--;
        if (--origin->n == 0) {
                index_remove(&strangers->origins, origin->address);
                free(origin);
        }
}
