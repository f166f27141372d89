/* The TX scheduler: QPs with something to send take turns on the link. */
#pragma once

#include "nic/qp.h"

/* What a QP may send in one turn. A burst counts as at least MIN_BURST_COST. */
#define TURN_BYTES (256U << 10)
#define MIN_BURST_COST 1024U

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
