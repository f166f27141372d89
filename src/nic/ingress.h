/* Arriving bursts: which QP and side they go to, and what becomes of them while it is paused. */
#pragma once

#include "nic/qp.h"

void ingress_discard_parked(struct qp *qp);
/* Ends a stall, if the QP is still in it. */
void qp_resume(struct qp *qp, enum stall stall);
