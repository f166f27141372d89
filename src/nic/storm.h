/*
 * Faults that take several QPs to ERROR at the same instant. A fault only names its casualties,
 * since one of them may be in the middle of something. They fail together in nic_run().
 */
#pragma once

#include "nic/qp.h"

void storm_add_qp(struct qp *qp, enum cause cause);
/* Raises CQ_ERR, once. The CQ takes no completion after this. */
void storm_add_cq(struct cq *cq, enum cause cause);

void storm_run(struct nic *nic);
