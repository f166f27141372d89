#include "nic/alarm.h"

#include "nic/nic.h"

static struct alarm *alarm_at(struct list *link)
{
	return container_of(link, struct alarm, link);
}

static void follow_first(struct nic *nic)
{
	if (list_is_empty(&nic->alarms))
		timer_disarm(&nic->timers, &nic->alarm_timer);
	else
		timer_arm(&nic->timers, &nic->alarm_timer, alarm_at(nic->alarms.next)->deadline);
}

COLD void alarm_set(struct nic *nic, struct alarm *alarm, uint64_t deadline)
{
	struct list *later = &nic->alarms;

	list_remove(&alarm->link);
	alarm->deadline = deadline;
	while (later->prev != &nic->alarms && alarm_at(later->prev)->deadline > deadline)
		later = later->prev;
	list_append(later, &alarm->link);
	follow_first(nic);
}

COLD void alarm_cancel(struct nic *nic, struct alarm *alarm)
{
	list_remove(&alarm->link);
	follow_first(nic);
}

COLD void alarms_ring(struct nic *nic, uint64_t now)
{
	while (!list_is_empty(&nic->alarms) && alarm_at(nic->alarms.next)->deadline <= now) {
		struct alarm *alarm = alarm_at(list_pop(&nic->alarms));

		alarm->ring(alarm);
	}
	follow_first(nic);
}
