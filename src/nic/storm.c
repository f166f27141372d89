#include "nic/storm.h"

#include "nic/completion.h"
#include "nic/inject.h"

static bool can_fail(const struct qp *qp)
{
	return qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR;
}

COLD void storm_add_qp(struct qp *qp, enum cause cause)
{
	if (!can_fail(qp) || list_is_linked(&qp->casualty_link))
		return;
	qp->casualty_cause = cause;
	list_append(&qp->nic->casualties, &qp->casualty_link);
}

static struct qp *attached_qp(struct list *link)
{
	return container_of(link, struct qp_attachment, link)->qp;
}

static void add_attached(struct list *attachments, enum cause cause)
{
	list_for_each(link, attachments)
		storm_add_qp(attached_qp(link), cause);
}

COLD void storm_add_cq(struct cq *cq, enum cause cause)
{
	if (cq->failure)
		return;
	cq->failure = cause;
	cq->owner->async_event(cq->owner, IBV_EVENT_CQ_ERR);
	add_attached(&cq->qps, cause);
	list_for_each(link, &cq->xrc_srqs)
		add_attached(&container_of(link, struct srq, cq_link)->domain->qps, cause);
}

void nic_fail_qp(struct qp *qp)
{
	storm_add_qp(qp, CAUSE_QP_FAULT);
}

void nic_fail_cq(struct cq *cq)
{
	storm_add_cq(cq, CAUSE_CQ_FAULT);
}

/* Its requests are lost. The QPs of an XRC domain fail only if they use it, now or later. */
void nic_fail_srq(struct srq *srq)
{
	if (srq->has_failed)
		return;
	srq->has_failed = true;
	srq->queue.posted = srq->queue.taken;
	srq->owner->async_event(srq->owner, IBV_EVENT_SRQ_ERR);
	list_for_each(link, srq->domain ? &srq->domain->qps : &srq->qps) {
		if (!srq->domain || attached_qp(link)->responder.srq == srq)
			storm_add_qp(attached_qp(link), CAUSE_SRQ_FAULT);
	}
}

void nic_fail_device(struct nic *nic, const struct port *port)
{
	for_each_qp(qp, nic) {
		if (qp->port == port)
			storm_add_qp(qp, CAUSE_DEVICE_FAULT);
	}
}

static void halt_casualties(struct nic *nic)
{
	while (!list_is_empty(&nic->casualties)) {
		struct qp *qp = container_of(list_pop(&nic->casualties), struct qp, casualty_link);

		if (!can_fail(qp))
			continue;
		qp->owner->async_event(qp->owner, IBV_EVENT_QP_FATAL);
		report_qp_failure(qp, &(struct failure){ IBV_WC_GENERAL_ERR, qp->casualty_cause });
		qp_halt(qp);
		arbiter_join(&nic->flushes, &qp->flush_turn);
	}
}

/* One CQE a turn. If it overruns a CQ, the QPs of that CQ join in. */
COLD void storm_run(struct nic *nic)
{
	for (halt_casualties(nic); !arbiter_is_idle(&nic->flushes); halt_casualties(nic)) {
		struct qp *qp = container_of(arbiter_next(&nic->flushes), struct qp, flush_turn);

		if (flush_one(qp)) {
			arbiter_charge(&nic->flushes, &qp->flush_turn, TURN_COST);
			arbiter_join(&nic->flushes, &qp->flush_turn);
		} else {
			qp_flush(qp);
		}
	}
}
