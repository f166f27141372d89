/* Reading a program's send request. Its opcode is known to be in work_rules. */
#pragma once

#include "nic/qp.h"

/* A Q_Key with this bit stands for the QP's own. */
#define QKEY_OF_QP 0x80000000U

static inline bool send_queue_is_full(const struct qp *qp)
{
	return qp->sq.staged - qp->sq.released >= qp->attr.cap.max_send_wr;
}

static inline bool request_suits(const struct qp *qp, const struct ibv_send_wr *wr)
{
	return work_rules[wr->opcode].transports & (1 << qp->transport);
}

/* All of a WQE but its header and data. */
static inline void request_begin(const struct qp *qp, const struct ibv_send_wr *wr,
				 struct send_wqe *wqe)
{
	wqe->wr_id = wr->wr_id;
	wqe->rule = &work_rules[wr->opcode];
	wqe->flags = wr->send_flags | (qp->signals_all ? IBV_SEND_SIGNALED : 0);
	wqe->failure = CAUSE_NONE;
	wqe->length = 0;
}

/* Complete, but for its PSN, if it is for a SEND or a WRITE. */
static inline void request_header(const struct qp *qp, const struct ibv_send_wr *wr,
				  uint32_t length, struct packet_header *header)
{
	const struct work_rule *rule = &work_rules[wr->opcode];

	*header = (struct packet_header){
		.operation = rule->operation,
		.flags = rule->flags | PACKET_ONLY |
			 (transport_is_reliable(qp->transport) ? PACKET_ACK_REQUEST : 0),
		.transport = qp->transport,
		.incarnation = qp->incarnation,
		.mtu_shift = qp->mtu_shift,
		.dest_qpn = qp->attr.dest_qp_num,
		.length = length,
		.immediate = wr->imm_data,
	};

	if (unlikely(wr->send_flags & IBV_SEND_SOLICITED) &&
	    (rule->operation == OP_SEND || rule->flags))
		header->flags |= PACKET_SOLICITED;
	if (rule->operation != OP_SEND) {
		header->address = wr->wr.rdma.remote_addr;
		header->rkey = wr->wr.rdma.rkey;
		header->total_length = length;
	}
	if (qp->transport == TRANSPORT_UD) {
		header->dest_qpn = wr->wr.ud.remote_qpn & QPN_MASK;
		header->source_qpn = qp->qpn;
		header->qkey =
			wr->wr.ud.remote_qkey & QKEY_OF_QP ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	} else if (unlikely(qp->transport == TRANSPORT_XRC)) {
		header->srq_number = wr->qp_type.xrc.remote_srqn & QPN_MASK;
	}
}
