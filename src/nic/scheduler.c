#include "nic/scheduler.h"

#include "nic/completion.h"
#include "nic/emit.h"
#include "nic/requester.h"
#include "nic/responder.h"

void unschedule(struct qp *qp)
{
	arbiter_leave(&qp->nic->ready, &qp->turn);
	qp->is_waiting = false;
}

void schedule(struct qp *qp)
{
	/* A link with no room for data may have some for an acknowledgement. */
	if (unlikely(qp->is_waiting))
		unschedule(qp);
	arbiter_join(&qp->nic->ready, &qp->turn);
}

void nic_wait(struct qp *qp, struct list *waiters)
{
	unschedule(qp);
	list_append(waiters, &qp->turn.link);
	qp->is_waiting = true;
}

void nic_wake(struct nic *nic, struct list *waiters)
{
	list_for_each(node, waiters)
		container_of(node, struct qp, turn.link)->is_waiting = false;
	list_splice(&nic->ready.queue, waiters);
}

struct transfer transmit_burst(struct qp *qp, const struct burst *burst, int32_t *budget)
{
	struct transfer transfer = nic_op(qp->nic, transmit)(qp->nic, qp, burst);

	if (likely(transfer.bytes || transfer.status == TRANSFER_DONE)) {
		count_sent(qp->port, psn_count(transfer.bytes, qp->mtu_shift), transfer.bytes);
		*budget -= (int32_t)MAX(transfer.bytes, MIN_BURST_COST);
	}
	return transfer;
}

/* A QP that filled the link goes behind the others before it waits for more room. */
static void take_turn_with(struct qp *qp, enum turn (*transmit)(struct qp *qp, int32_t *budget))
{
	int32_t budget = TURN_BYTES;
	enum turn turn = transmit(qp, &budget);

	arbiter_charge(&qp->nic->ready, &qp->turn, TURN_BYTES - budget);
	if (unlikely(turn == TURN_OVER || (turn == TURN_BLOCKED && budget < (int32_t)TURN_BYTES)))
		schedule(qp);
}

/* The two sides have a budget each, so that neither can starve the other. */
static void take_turn(struct qp *qp)
{
	if (responder_owes(&qp->responder))
		take_turn_with(qp, responder_transmit);
	if (qp->sq.next != qp->sq.posted)
		take_turn_with(qp, requester_transmit);
}

/* A round has about as many turns as there are QPs that wait for one. */
FLAT void scheduler_run_round(struct nic *nic)
{
	struct arbiter *ready = &nic->ready;
	const struct list *last = ready->queue.prev;
	bool is_over = false;

	for (unsigned turns = 0; !is_over && !arbiter_is_idle(ready); turns++) {
		struct contender *winner = arbiter_next(ready);

		is_over = ready->policy == POLICY_ROUND_ROBIN ? &winner->link == last :
								turns >= ready->ranks.count;
		take_turn(container_of(winner, struct qp, turn));
	}
}

void scheduler_reconsider(struct nic *nic)
{
	nic->must_schedule = nic->takes_faults || nic->ready.policy != POLICY_ROUND_ROBIN;
}

OUT_OF_LINE void qp_ring_doorbell(struct qp *qp)
{
	if (unlikely(qp->nic->is_watched))
		emit_posted_sends(qp);
	qp->sq.posted = qp->sq.staged;
	if (unlikely(qp->state >= IBV_QPS_SQE))
		flush_send_queue(qp);
	else if (qp->is_waiting)
		return;
	else if (may_skip_scheduler(qp->nic))
		take_turn_with(qp, requester_transmit);
	else
		schedule(qp);
}
