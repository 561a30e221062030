#include <stdio.h>

#include "rig.h"

void rig_check(int result, const Error *error) {
        if (result >= 0)
                return;

        fprintf(stderr, "%s\n", error->message);
        abort();
}

void rig_commit(Database *db) {
        Error error;

        rig_check(database_commit(db, &error), &error);
}

Message *rig_take(Buffer *wire) {
        Message *message = NULL;
        int r = frame_take(wire, SIZE_MAX, &channel__message__descriptor, &message);

        assert(r >= 0);
        return message;
}
