#pragma once

#include "world.h"

/* Schedules this seed's faults, most of them soon after one of @times. */
void faults_plan(const usec_t *times, size_t n_times);
/* One more, which is brief. */
void faults_plan_for_relay(usec_t delay);
void faults_cut_relays_power(void);
