/* Alarms: timers for what is rare. They need no room reserved, and share one place in the heap. */
#pragma once

#include "base/list.h"

struct nic;

struct alarm {
	struct list link;
	uint64_t deadline;
	void (*ring)(struct alarm *alarm);
};

static inline void alarm_init(struct alarm *alarm, void (*ring)(struct alarm *alarm))
{
	*alarm = (struct alarm){ .ring = ring };
	list_init(&alarm->link);
}

/* Both work on an alarm in either state. Those with one deadline ring in the order of setting. */
void alarm_set(struct nic *nic, struct alarm *alarm, uint64_t deadline);
void alarm_cancel(struct nic *nic, struct alarm *alarm);

/* For nic->alarm_timer. */
void alarms_ring(struct nic *nic, uint64_t now);
