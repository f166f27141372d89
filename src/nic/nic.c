#include "nic/completion.h"
#include "nic/key.h"
#include "nic/qp_table.h"
#include "nic/reliability.h"
#include "nic/scheduler.h"

#include <stdlib.h>

int nic_init(struct nic *nic, const struct nic_config *config, struct refusal *why)
{
	*nic = (struct nic){ .config = *config };
	list_init(&nic->ready);
	list_init(&nic->overrun_cqs);
	list_init(&nic->regions);
	list_init(&nic->multicast_groups);
	aperture_init(config->aperture, &config->limits);
	key_table_init(nic);
	return 0;
}

void nic_finish(struct nic *nic)
{
	timer_heap_free(&nic->timers);
	free(nic->qps);
}

static bool completes_to(const struct qp *qp, const struct cq *cq)
{
	if (qp->domain) {
		list_for_each(node, &qp->domain->srqs) {
			if (container_of(node, struct srq, domain_link)->cq == cq)
				return true;
		}
	}
	return qp->send_cq == cq || qp->receive_cq == cq;
}

/* All of a dead CQ's QPs fail at once. Their flushes may overrun another. */
static COLD void fail_qps_of(struct nic *nic, struct cq *cq)
{
	static const struct failure overrun = { IBV_WC_GENERAL_ERR, CAUSE_CQ_OVERRUN };

	for (uint32_t slot = 0; slot < qp_table_size(nic); slot++) {
		struct qp *qp = nic->qps[slot];

		if (!qp || qp->state == IBV_QPS_RESET || !completes_to(qp, cq))
			continue;
		if (qp->state != IBV_QPS_ERR)
			qp->owner->async_event(qp->owner, IBV_EVENT_QP_FATAL);
		report_qp_failure(qp, &overrun);
		qp_enter_error(qp);
	}
	list_remove(&cq->overrun_link);
}

void nic_run(struct nic *nic)
{
	while (unlikely(!list_is_empty(&nic->overrun_cqs)))
		fail_qps_of(nic, container_of(nic->overrun_cqs.next, struct cq, overrun_link));
	scheduler_run_round(nic);
}

void nic_expire(struct nic *nic, uint64_t now)
{
	for (struct timer *timer; (timer = timer_heap_pop(&nic->timers, now));)
		reliability_expire(container_of(timer, struct qp, requester.timer), now);
}
