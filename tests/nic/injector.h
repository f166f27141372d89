/* One injected fault at a time, for an end of the rig. */
#pragma once

#include "nic/inject.h"
#include "rig.h"

#define STALL_TIME (3 * MILLISECOND)

struct test_injector {
	enum injection_point point;
	struct verdict verdict;
	unsigned firings, most_firings;
	struct injection_site site; /* of the last firing */
};

extern struct test_injector injector;

/* Watches the end. The fault strikes once, unless injector.most_firings is raised. */
void strike(struct end *end, enum injection_point point, int action, uint32_t offset);
