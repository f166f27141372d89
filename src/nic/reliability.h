/*
 * The reliability engine: retires requests in order as they are acknowledged, and otherwise goes
 * back to the oldest unacknowledged PSN and sends everything from there again.
 */
#pragma once

#include "nic/qp.h"

/* Loads the retry counts from the attributes. */
void reliability_reload(struct qp *qp);

/*
 * Every PSN before @psn has been executed. False if the caller must stop: the QP has failed, or
 * a response before @psn was lost.
 */
bool reliability_acknowledge(struct qp *qp, uint32_t psn);
/* The next @psns of the oldest request's response have been placed. */
void reliability_take_response(struct qp *qp, uint32_t psns);

/* Goes back after a sign of loss, once for each gap. */
void reliability_recover(struct qp *qp, enum event_kind sign);
void reliability_wait_for_receiver(struct qp *qp, unsigned rnr_timer);

/* A local error ends a request only when all before it have ended. */
void reliability_mark_failed(struct qp *qp, struct send_wqe *wqe, enum cause cause);
void reliability_fail(struct qp *qp, struct send_wqe *wqe, enum cause cause);
void reliability_fail_oldest(struct qp *qp, enum cause cause, enum cause peer_cause);

void reliability_arm_timer(struct qp *qp);
void reliability_expire(struct qp *qp, uint64_t now);

/*
 * Acknowledgements do not move the timer; they leave a note for when it fires. So a busy QP reads
 * the clock once a timeout, and a loss is noticed after one to two of them.
 */
static inline void reliability_start_timer(struct qp *qp)
{
	if (unlikely(!timer_is_armed(&qp->requester.timer)))
		reliability_arm_timer(qp);
}

/* In SQD: raises SQ_DRAINED if nothing is in flight any more. */
void reliability_check_drained(struct qp *qp);
