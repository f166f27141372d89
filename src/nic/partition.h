/*
 * Which QPs can run apart from the rest. A QP belongs with its CQs, their channels and its SRQ, and
 * a CQ with the thread that polls it. Each such group is given a lane, and keeps it where it can.
 */
#pragma once

#include "nic/qp.h"

struct partition_terms {
	uintptr_t caller; /* as in cq.poller; of the groups in lane 0, its own stays */
	bool keeps_wire;  /* QPs that use the wire stay, and so do UD QPs, which may */
};

struct partition {
	unsigned lanes;	  /* a bit for each whose QPs can leave together; never lane 0 */
	bool has_changed; /* some QP is in another lane than before */
	uint32_t qp_counts[LANES];
};

/* Sets qp.lane by the CQs that have been polled since the last call. */
struct partition partition_plan(struct nic *nic, const struct partition_terms *terms);
/* Has a QP, and all that belongs with it, name @to as their engine. */
void partition_relabel(struct qp *qp, struct nic *to);
