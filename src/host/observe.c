#include "host/engine.h"

void host_add_observer(struct host *host, struct observer *observer)
{
	for (unsigned kind = 0; kind < EVENT_KINDS; kind++) {
		bool has_other = host->nic.config.observed_events & EVENT_BIT(kind);

		if (observer->events & EVENT_BIT(kind))
			host->sole_observers[kind] = has_other ? NULL : observer;
	}
	list_append(&host->observers, &observer->link);
	host->nic.config.observed_events |= observer->events;
	tap_apply(host);
}

static OUT_OF_LINE void tell_each(struct nic *nic, const struct event *event)
{
	struct host *trunk = host_of(nic)->branching.trunk;
	bool needs_lock = host_is_split(host_of(nic));

	if (needs_lock)
		lock_take(&trunk->observing);
	list_for_each(node, &trunk->observers) {
		struct observer *observer = container_of(node, struct observer, link);

		if (observer->events & EVENT_BIT(event->kind))
			observer->observe(observer, &trunk->nic, event);
	}
	if (needs_lock)
		lock_drop(&trunk->observing);
}

void observe(struct nic *nic, const struct event *event)
{
	struct observer *sole = host_of(nic)->sole_observers[event->kind];

	if (likely(sole && sole->events & EVENT_BIT(event->kind) && !host_is_split(host_of(nic))))
		sole->observe(sole, nic, event);
	else
		tell_each(nic, event);
}
