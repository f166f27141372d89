/*
 * One end's verbs objects, made and connected as these words say:
 *
 *	uc, ud, xrc	the transport, if not RC
 *	srq, odp	a shared receive queue; on-demand paging
 *	cm		connect by rdma_cm
 *	wr		ibv_wr_*() and an extended CQ
 *	events		a completion channel
 *	inline, sges=N	how a message is given
 */
#pragma once

#include "meter/meter.h"

#include <infiniband/verbs.h>

#define RECEIVE_DEPTH 512
#define MAX_SGES 32
#define QKEY 0x11111111

/* What the peer needs to know. */
struct card {
	union ibv_gid gid;
	uint32_t qpn, target_qpn, srqn, rkey;
	uint64_t address;
};

struct queues {
	enum ibv_qp_type type;
	unsigned sge_count;
	bool is_inline;

	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq_ex *cq_ex;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex;
	struct ibv_ah *ah;
	struct ibv_mr *near, *far;
	struct card peer;
};

void queues_open(struct queues *queues, struct end *end);
