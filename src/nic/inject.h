/*
 * Faults on demand. While the engine takes faults, it asks nic_ops.inject at each injection point
 * what is to happen there; while it does not, each point costs one branch.
 *
 * It is watched while it takes faults, or its activity is observed. The direct path is then off,
 * from its QPs and to them. Faults close the express path too.
 */
#pragma once

#include "nic/qp.h"

/*
 * point               the engine is about to           STALL                   FAIL
 * INJECT_GATHER       read the program's memory        pause at a byte         host-memory failure
 * INJECT_SCATTER      write it, or run an atomic       pause at a byte         host-memory failure
 * INJECT_RECEIVE      take a receive request           -                       finds none posted
 * INJECT_COMPLETION   write a successful completion    write it later          -
 *
 * A message is gathered and scattered a range at a time, in order. The engine asks about each byte
 * once, however often it is sent again; after a stall it goes on asking from the next byte. It asks
 * about a receive at each attempt. Nothing is asked about inline data or an empty transfer.
 */
enum injection_point {
	INJECT_GATHER,
	INJECT_SCATTER,
	INJECT_RECEIVE,
	INJECT_COMPLETION,
};

struct injection_site {
	enum injection_point point;
	struct qp *qp;
	enum operation operation; /* of the request, also for its response; OP_COUNT if local */
	bool is_responder;
	bool has_wr_id; /* a responder has none but a receive's */
	uint64_t wr_id;
	uint32_t psn;  /* of the range's first packet, or the request's; 0 for a completion */
	uint32_t size; /* of the message; of a SEND at its responder, as much as has arrived */
	/* The range within the message, for a gather or a scatter. */
	uint32_t offset, length;
	uint32_t first_touch; /* where it meets an absent on-demand page; else where it begins */
};

struct verdict {
	enum {
		VERDICT_GO_ON,
		VERDICT_STALL,
		VERDICT_FAIL,
	} action;
	uint32_t offset;   /* of the first byte that does not move; inside the range */
	uint64_t duration; /* of a stall. A delayed completion holds up those of its work queue */
};

/*
 * Also after a change of observed_events, and not from within an operation. Returns once no direct
 * copy is in flight. When faults end, delayed completions are written at once, and stalls run their
 * course.
 */
void nic_watch(struct nic *nic, bool takes_faults);

/*
 * These may be called even from within an operation, and take effect in the next nic_run(). Each
 * QP that is hit gets QP_FATAL and goes to ERROR, unless it is there or in RESET, and all their
 * flushes share the CQE write path.
 */
void nic_fail_qp(struct qp *qp);
void nic_fail_cq(struct cq *cq);    /* CQ_ERR, and all its QPs */
void nic_fail_srq(struct srq *srq); /* SRQ_ERR, and all its QPs */
/* All the QPs of a port. Events that are about no QP, CQ or SRQ are the environment's to raise. */
void nic_fail_device(struct nic *nic, const struct port *port);
