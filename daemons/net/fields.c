#include "net/fields.h"
#include "net/grpc.h"

void fields_add(Buffer *fields, Bytes name, Bytes value) {
        size_t size = name.size + value.size + 2;
        /* One allocation does for most requests. */
        uint8_t *p = buffer_reserve(fields, fields->memory ? size : MAX(size, 512));

        p = mempcpy(p, name.data, name.size);
        *p++ = '\0';
        p = mempcpy(p, value.data, value.size);
        *p = '\0';
        fields->size += size;
}

const char *fields_find(Bytes fields, const char *name) {
        const char *found = NULL;

        FIELDS_FOREACH(each, value, fields)
                if (streq(each, name))
                        found = value;
        return found;
}

const char *call_header(const CallHeaders *headers, const char *name) {
        return fields_find(headers->fields, name);
}
