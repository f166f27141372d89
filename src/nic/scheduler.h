/* The TX scheduler: QPs with something to send take turns on the link. */
#pragma once

#include "nic/qp.h"

/* What a QP may send in one turn. A burst counts as at least MIN_BURST_COST. */
#define TURN_BYTES (256U << 10)
#define MIN_BURST_COST TURN_COST
/* What it may send ahead of its share after a pause, so that a small QP need not queue. */
#define TX_CREDIT (2 * TURN_BYTES)

/* Why a QP's requester or responder stopped sending. */
enum turn {
	TURN_IDLE,    /* until something happens to the QP */
	TURN_BLOCKED, /* by its link */
	TURN_OVER,
};

/* Gives the QP a turn in the next round. */
void schedule(struct qp *qp);
void unschedule(struct qp *qp);

/* Passes a burst to the link, and takes what left from *@budget. */
struct transfer transmit_burst(struct qp *qp, const struct burst *burst, int32_t *budget);

void scheduler_run_round(struct nic *nic);
/* After a change of policy, or of nic->takes_faults. */
void scheduler_reconsider(struct nic *nic);

static inline bool may_skip_scheduler(const struct nic *nic)
{
	return !nic->must_schedule && arbiter_is_idle(&nic->ready);
}
