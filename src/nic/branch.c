#include "nic/branch.h"

#include <stdlib.h>
#include <string.h>

bool nic_may_branch(const struct nic *trunk)
{
	return !trunk->is_watched && !trunk->must_schedule && list_is_empty(&trunk->alarms) &&
	       list_is_empty(&trunk->casualties);
}

static void move_qp(struct qp *qp, struct nic *to)
{
	struct nic *from = qp->nic;
	struct timer *timer = &qp->requester.timer;

	if (timer_is_armed(timer)) {
		timer_disarm(&from->timers, timer);
		timer_arm(&to->timers, timer, timer->deadline);
	}
	if (list_is_linked(&qp->turn.link)) {
		arbiter_leave(&from->ready, &qp->turn);
		arbiter_join(&to->ready, &qp->turn);
	}
	from->recent_qp = NULL;
	qp->port = to->config.ports + (qp->port - from->config.ports);
	partition_relabel(qp, to);
}

static void finish(struct nic *branch)
{
	nic_finish_scheduling(branch);
	free(branch->config.ports);
}

bool nic_branch(struct nic *branch, struct nic *trunk, const struct partition *partition,
		unsigned lane)
{
	struct port *ports = malloc(trunk->config.port_count * sizeof(*ports));

	*branch = (struct nic){ .config = trunk->config,
				.qps = trunk->qps,
				.quarantines = trunk->quarantines };
	branch->config.ports = ports;
	nic_init_scheduling(branch);
	if (!ports || !nic_reserve(branch, partition->qp_counts[lane])) {
		finish(branch);
		return false;
	}
	for (unsigned i = 0; i < trunk->config.port_count; i++) {
		ports[i] = trunk->config.ports[i];
		memset(&ports[i].counters, 0, sizeof(ports[i].counters));
	}
	for_each_qp(qp, trunk) {
		if (qp->lane == lane)
			move_qp(qp, branch);
	}
	return true;
}

static void add_counters(struct port_counters *sum, const struct port_counters *more)
{
	sum->sent_packets += more->sent_packets;
	sum->sent_bytes += more->sent_bytes;
	sum->received_packets += more->received_packets;
	sum->received_bytes += more->received_bytes;
	for (size_t i = 0; i < ARRAY_SIZE(sum->events); i++)
		sum->events[i] += more->events[i];
}

void nic_rejoin(struct nic *branch, struct nic *trunk)
{
	for_each_qp(qp, trunk) {
		if (qp->nic == branch)
			move_qp(qp, trunk);
	}
	list_splice(&trunk->casualties, &branch->casualties);
	for (unsigned i = 0; i < trunk->config.port_count; i++)
		add_counters(&trunk->config.ports[i].counters, &branch->config.ports[i].counters);
	finish(branch);
}
