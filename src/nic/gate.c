/* The owner's side of a responder's view: what initiators in other processes may do and know. */
#include "nic/responder.h"

static uint32_t direct_rights(const struct qp *qp)
{
	const struct responder *responder = &qp->responder;
	/* In RTR, the first request has an event to raise. */
	bool is_serving = qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD ||
			  (qp->state == IBV_QPS_RTR && responder->is_established);

	if (qp->type != IBV_QPT_RC || !is_serving || responder->fault || qp->nic->is_watched)
		return 0;
	return qp->attr.qp_access_flags &
	       (IBV_ACCESS_REMOTE_WRITE |
		(qp->attr.max_dest_rd_atomic ? IBV_ACCESS_REMOTE_READ : 0));
}

static uint8_t traits_of(const struct qp *qp)
{
	return TRAIT_EXISTS | qp->transport | (qp->has_reported_error ? TRAIT_HAS_FAILED : 0) |
	       (qp->path.is_local ? 0 : TRAIT_ANSWERS_AFAR);
}

/*
 * A new epoch voids the admissions given so far. The gate closes before it and opens after it, so
 * an initiator that reads the sequence and then finds the gate open has read settled terms.
 */
void responder_update_gate(struct qp *qp)
{
	struct responder_view *view = qp->responder.view;
	const struct nic_ops *ops = &qp->nic->config.ops;
	uint32_t rights = direct_rights(qp);

	view->max_dest_rd_atomic = qp->attr.max_dest_rd_atomic;
	view->traits = traits_of(qp);
	/* These change only on the way through RESET, where the gate closes. */
	view->peer_qpn = qp->attr.dest_qp_num;
	view->mtu_shift = qp->mtu_shift;
	view->port = qp_device(qp);
	/* Last, so that whoever sees it also sees the terms that came with it. */
	view->state = qp->state;
	if (view->gate == rights)
		return;

	bool was_open = atomic_exchange(&view->gate, 0);

	view->sequence += SEQUENCE_EPOCH;
	if (was_open && ops->revoke)
		ops->revoke(qp->nic, qp->qpn, 0);
	if (!rights)
		return;
	view->pd = qp->pd->id;
	view->gate = rights;
}

/* Only while the gate is closed. The count and then the epoch keep a late aperture_commit() out. */
void responder_set_sequence(struct qp *qp, uint32_t psn)
{
	struct responder_view *view = qp->responder.view;

	view->restarts++;
	view->sequence = ((view->sequence + SEQUENCE_EPOCH) & -SEQUENCE_EPOCH) | (psn & PSN_MASK);
}

void responder_update_busy(struct qp *qp)
{
	atomic_store_explicit(&qp->responder.view->is_busy,
			      responder_owes(&qp->responder) || (qp->stalls & STALL_INBOUND),
			      memory_order_release);
}

COLD void responder_establish(struct qp *qp)
{
	qp->responder.is_established = true;
	if (qp->state == IBV_QPS_RTR) {
		qp->owner->async_event(qp->owner, IBV_EVENT_COMM_EST);
		responder_update_gate(qp);
	}
}
