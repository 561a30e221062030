#include "relay/listing.h"
#include "base/names.h"
#include "base/text.h"

static int compare_labels(const void *a, const void *b) {
        return strcmp((*(Presence__Label *const *) a)->key, (*(Presence__Label *const *) b)->key);
}

static void sort(Labels labels) {
        if (labels.n > 1)
                qsort(labels.items, labels.n, sizeof(Presence__Label *), compare_labels);
}

static int refuse_number(Error *error) {
        return error_set(error, ERROR_LIMIT_EXCEEDED,
                         "A machine has at most %d labels from its operator, and as many of its own.",
                         LABELS_MAX);
}

int labels_verify(Labels labels, Error *error) {
        if (labels.n > LABELS_MAX)
                return refuse_number(error);

        sort(labels);
        for (size_t i = 0; i < labels.n; i++) {
                const char *key = labels.items[i]->key;
                Bytes value = bytes_from_string(labels.items[i]->value);

                if (!name_is_valid(key) || !text_is_utf8(value))
                        return error_set(error, ERROR_INVALID_ARGUMENT,
                                         "A label's key is " NAME_RULE ", and its value is UTF-8.");
                if (value.size > LABEL_VALUE_SIZE_MAX)
                        return error_set(error, ERROR_LIMIT_EXCEEDED,
                                         "A label's value has at most %d bytes.", LABEL_VALUE_SIZE_MAX);
                if (i > 0 && streq(key, labels.items[i - 1]->key))
                        return error_set(error, ERROR_INVALID_ARGUMENT, "Give the label %s only once.", key);
        }
        return 0;
}

static const Presence__Label *find(Labels labels, const char *key) {
        const Presence__Label *wanted = &(Presence__Label) { .key = (char *) key };
        Presence__Label **found = labels.n > 0 ? bsearch(&wanted, labels.items, labels.n,
                                                         sizeof(Presence__Label *), compare_labels) :
                                                 NULL;

        return found ? *found : NULL;
}

static bool is_among(const char *key, char *const *keys, size_t n) {
        for (size_t i = 0; i < n; i++)
                if (streq(keys[i], key))
                        return true;
        return false;
}

static bool is_operators(const Presence__Peer *peer, const char *key) {
        return is_among(key, peer->operator_keys, peer->n_operator_keys);
}

/* A copy of @peer that has the labels @set, and has lost the others among @removed. */
static Listing *derive(const Presence__Peer *peer, Labels set, char *const *removed, size_t n_removed) {
        Presence__Label *labels[3 * LABELS_MAX];
        Listing *listing = new0(Listing, 1);
        Presence__Peer draft = *peer;

        draft.labels = labels;
        for (draft.n_labels = 0; draft.n_labels < set.n; draft.n_labels++)
                labels[draft.n_labels] = set.items[draft.n_labels];
        for (size_t i = 0; i < peer->n_labels; i++)
                if (!find(set, peer->labels[i]->key) && !is_among(peer->labels[i]->key, removed, n_removed))
                        labels[draft.n_labels++] = peer->labels[i];
        sort(LABELS_OF(&draft, labels));

        *listing = (Listing) { .n_ref = 1, .peer = proto_duplicate(&draft) };
        proto_drop_unknown_fields(listing->peer);
        listing->size = presence__peer__get_packed_size(listing->peer);
        return listing;
}

Listing *listing_new(const Presence__Peer *peer, Labels operator_labels) {
        Presence__Peer draft = *peer;
        char *keys[LABELS_MAX];

        for (size_t i = 0; i < operator_labels.n; i++)
                keys[i] = operator_labels.items[i]->key;
        draft.operator_keys = keys;
        draft.n_operator_keys = operator_labels.n;
        return derive(&draft, operator_labels, peer->operator_keys, peer->n_operator_keys);
}

int listing_update(const Listing *listing, const Presence__UpdateLabelsRequest *request, Listing **ret,
                   Error *error) {
        const Presence__Peer *peer = listing->peer;
        Labels set = LABELS_OF(request, set);

        if (request->n_remove > LABELS_MAX)
                return refuse_number(error);
        if (labels_verify(set, error) < 0)
                return -EINVAL;

        for (size_t i = 0; i < set.n + request->n_remove; i++) {
                const char *key = i < set.n ? set.items[i]->key : request->remove[i - set.n];

                if (is_operators(peer, key))
                        return error_set(error, ERROR_PERMISSION_DENIED,
                                         "The label %s is the operator's. It changes only with Labels=.",
                                         key);
                if (i >= set.n && find(set, key))
                        return error_set(error, ERROR_INVALID_ARGUMENT, "Either set or remove the label %s.",
                                         key);
        }

        Listing *updated = derive(peer, set, request->remove, request->n_remove);
        if (updated->peer->n_labels > peer->n_operator_keys + LABELS_MAX) {
                listing_unref(updated);
                return refuse_number(error);
        }

        *ret = updated;
        return 0;
}

Listing *listing_ref(Listing *listing) {
        if (listing)
                listing->n_ref++;
        return listing;
}

Listing *listing_unref(Listing *listing) {
        if (!listing || --listing->n_ref > 0)
                return NULL;

        proto_free(listing->peer);
        return mfree(listing);
}

bool listing_matches(const Listing *listing, Labels filter) {
        for (size_t i = 0; listing && i < filter.n; i++) {
                const Presence__Label *label = find(LABELS_OF(listing->peer, labels), filter.items[i]->key);

                if (!label || !streq(label->value, filter.items[i]->value))
                        return false;
        }
        return listing;
}
