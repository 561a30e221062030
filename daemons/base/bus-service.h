#pragma once

#include "base/bus.h"
#include "base/daemon.h"

/* Serves one set of objects on the bus and, peer to peer, on the control socket. Every method on the system
 * bus is authorised by polkit before it runs, so sd-bus need not. */
typedef struct BusService BusService;

#define BUS_METHOD(name, arguments, results, handler)                                          \
        SD_BUS_METHOD_WITH_ARGS(name, SD_BUS_ARGS(arguments), SD_BUS_RESULT(results), handler, \
                                SD_BUS_VTABLE_UNPRIVILEGED)
#define BUS_PROPERTY(name, type, getter) \
        SD_BUS_PROPERTY(name, type, getter, 0, SD_BUS_VTABLE_PROPERTY_EMITS_CHANGE)
#define BUS_CONSTANT(name, type, getter) SD_BUS_PROPERTY(name, type, getter, 0, SD_BUS_VTABLE_PROPERTY_CONST)

typedef struct BusServiceHandler {
        const char *name;
        int (*add_objects)(sd_bus *bus, void *userdata);
        /* The polkit action that guards @call. */
        const char *(*action)(sd_bus_message *call);
        /* Optional. The caller that @state was attached to has left. */
        void (*on_caller_gone)(void *state, void *userdata);
        /* Optional. Each peer has its own copy of the objects, and most call only those below this path. The
         * others are added once a peer asks for anything else. */
        const char *usual_path;
        int (*add_usual_objects)(sd_bus *bus, void *userdata);
} BusServiceHandler;

int bus_service_new(Daemon *daemon, const BusServiceHandler *handler, void *userdata, BusService **ret,
                    Error *error);
BusService *bus_service_free(BusService *service);

/* Where to keep state about the sender of @call. NULL if it has left already. */
void **bus_service_caller_state(BusService *service, sd_bus_message *call);

/* Ends every such state, as if the callers had left. */
void bus_service_forget_callers(BusService *service);

/* Calls @emit for the bus, and for each peer that has called AddMatch. */
void bus_service_emit(BusService *service, void (*emit)(sd_bus *bus, void *userdata), void *userdata);
/* @names is NULL-terminated. */
void bus_service_emit_changed(BusService *service, const char *path, const char *interface,
                              const char *const *names);
