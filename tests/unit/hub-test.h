#pragma once

#include "hub-rig.h"
#include "unit.h"

/* A test of the engine starts with n0 linked and n1 unknown. Both have one slot. */
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static HubRig *rig;
static Engine *e;

static inline void relink(unsigned node) {
        hub_rig_link(rig, node);
        hub_rig_settle(rig);
}

/* Nothing is lost but the links and the clients. */
static inline void commit_and_restart(void) {
        hub_rig_commit(rig);
        hub_rig_restart(rig);
}

/* A restart frees every Turn, so tests find theirs again. */
static inline Turn *newest_turn(void) {
        return agent_latest_turn(TAILQ_FIRST(&rig->hub->agents));
}

static inline int set_up(void **state) {
        rig = hub_rig_new(1);
        e = &rig->engine;
        relink(0);
        return 0;
}

static inline int tear_down(void **state) {
        hub_rig_free(rig);
        return 0;
}
