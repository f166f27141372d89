#include "host/engine.h"

void host_add_observer(struct host *host, struct observer *observer)
{
	list_append(&host->observers, &observer->link);
	host->nic.config.observed_events |= observer->events;
	tap_apply(host);
}

void observe(struct nic *nic, const struct event *event)
{
	list_for_each(node, &host_of(nic)->observers) {
		struct observer *observer = container_of(node, struct observer, link);

		if (observer->events & EVENT_BIT(event->kind))
			observer->observe(observer, nic, event);
	}
}
