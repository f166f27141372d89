#include "host/engine.h"

void host_add_observer(struct host *host, struct observer *observer)
{
	list_append(&host->observers, &observer->link);
	host->nic.config.observed_events |= observer->events;
	tap_apply(host);
}

void observe(struct nic *nic, const struct event *event)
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
