#include "nic/key.h"
#include "nic/reliability.h"
#include "nic/scheduler.h"
#include "nic/storm.h"

#include <stdlib.h>

void nic_init_scheduling(struct nic *nic)
{
	const uint32_t *policies = nic->config.arbitration.policies;

	arbiter_init(&nic->ready, policies[GATE_TX], TX_CREDIT);
	arbiter_init(&nic->flushes, policies[GATE_FLUSH], 0);
	scheduler_reconsider(nic);
	list_init(&nic->casualties);
	list_init(&nic->all_qps);
	list_init(&nic->alarms);
}

bool nic_reserve(struct nic *nic, uint32_t qp_count)
{
	/* One timer is for the alarms. */
	return timer_heap_reserve(&nic->timers, qp_count + 1) &&
	       arbiter_reserve(&nic->ready, qp_count) && arbiter_reserve(&nic->flushes, qp_count);
}

void nic_finish_scheduling(struct nic *nic)
{
	timer_heap_free(&nic->timers);
	arbiter_finish(&nic->ready);
	arbiter_finish(&nic->flushes);
}

void nic_init(struct nic *nic, const struct nic_config *config)
{
	*nic = (struct nic){ .config = *config };
	nic_init_scheduling(nic);
	aperture_init(config->aperture, &config->limits);
	key_table_init(nic);
}

void nic_finish(struct nic *nic)
{
	nic_finish_scheduling(nic);
	address_map_finish(&nic->regions);
	free(nic->qps);
	free(nic->quarantines);
}

void nic_set_policy(struct nic *nic, enum gate gate, enum policy policy)
{
	uint32_t *policies = nic->config.arbitration.policies;

	policies[gate] = policy;
	arbiter_set_policy(&nic->ready, policies[GATE_TX]);
	arbiter_set_policy(&nic->flushes, policies[GATE_FLUSH]);
	scheduler_reconsider(nic);
}

void nic_collect_counters(struct nic *nic)
{
	for (unsigned i = 0; i < nic->config.port_count; i++) {
		struct direct_traffic *traffic = &nic->config.aperture->traffic[i];
		struct port *port = &nic->config.ports[i];

		port->counters.received_packets += atomic_exchange(&traffic->written.packets, 0);
		port->counters.received_bytes += atomic_exchange(&traffic->written.bytes, 0);
		port->counters.sent_packets += atomic_exchange(&traffic->read.packets, 0);
		port->counters.sent_bytes += atomic_exchange(&traffic->read.bytes, 0);
	}
}

void nic_run(struct nic *nic)
{
	if (unlikely(!list_is_empty(&nic->casualties)))
		storm_run(nic);
	scheduler_run_round(nic);
}

void nic_expire(struct nic *nic, uint64_t now)
{
	for (struct timer *timer; (timer = timer_heap_pop(&nic->timers, now));) {
		if (timer == &nic->alarm_timer)
			alarms_ring(nic, now);
		else
			reliability_expire(container_of(timer, struct qp, requester.timer), now);
	}
}
