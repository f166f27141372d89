/* Completions that are written late, on demand. Each work queue keeps its order. */
#pragma once

#include "nic/qp.h"

/* While the engine is watched, these stand in for cq_commit() of a successful completion. */
void delay_send_completion(struct qp *qp, const struct send_wqe *wqe);
void delay_receive_completion(struct qp *qp, struct cq *cq, bool solicited);

/* Writes the QP's delayed completions now, or never. */
void delay_end_all(struct qp *qp);
void delay_discard_all(struct qp *qp);
