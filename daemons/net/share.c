#include "net/share.h"
#include "base/alloc.h"

Share *share_new(Share *account) {
        Share *share = new0(Share, 1);

        *share = (Share){ .n_ref = 1, .account = account ? share_ref(account) : NULL };
        TAILQ_INIT(&share->holders);
        TAILQ_INIT(&share->waiting);
        return share;
}

Share *share_ref(Share *share) {
        share->n_ref++;
        return share;
}

Share *share_unref(Share *share) {
        while (share && --share->n_ref == 0) {
                sd_event_source_disable_unref(share->turn);
                free(EXCHANGE(share, share->account));
        }
        return NULL;
}
