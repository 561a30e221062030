#pragma once

#include "relay/api.h"

/* The owner's page, at /owner/. Its sources are in page/, and embed-page builds them into the relay. */

typedef struct PageFile {
        const char *name;
        const uint8_t *data;
        size_t size;
} PageFile;

/* Ends with {}. */
extern const PageFile page_files[];

extern const ApiMethod page_methods[];
