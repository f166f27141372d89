/* Who listens to the engine's event stream. All with the lock held. */
#pragma once

#include "host/host.h"

/* It may read the engine, and must not call it. */
struct observer {
	struct list link;
	uint64_t events; /* see EVENT_BIT(); wanting any activity has the engine watched */
	void (*observe)(struct observer *observer, struct nic *nic, const struct event *event);
};

/* Until the engine stops. Observers hear each event in the order in which they were added. */
void host_add_observer(struct host *host, struct observer *observer);

/* This is nic_ops.observe. */
void observe(struct nic *nic, const struct event *event);
