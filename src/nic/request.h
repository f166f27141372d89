/*
 * Reading a program's send request. Its opcode is known to be in work_rules. That and the transport
 * are given apart, for callers to whom they are constants.
 */
#pragma once

#include "nic/qp.h"

/* A Q_Key with this bit stands for the QP's own. */
#define QKEY_OF_QP 0x80000000U

static inline bool send_queue_is_full(const struct qp *qp)
{
	return qp->sq.staged - qp->sq.released >= qp->attr.cap.max_send_wr;
}

static inline bool request_suits(enum transport transport, enum ibv_wr_opcode opcode)
{
	return work_rules[opcode].transports & (1 << transport);
}

/* All of a WQE but its header and data. */
static inline void request_begin(const struct qp *qp, const struct ibv_send_wr *wr,
				 enum ibv_wr_opcode opcode, struct send_wqe *wqe)
{
	wqe->wr_id = wr->wr_id;
	wqe->rule = &work_rules[opcode];
	wqe->flags = wr->send_flags | (qp->signals_all ? IBV_SEND_SIGNALED : 0);
	wqe->failure = CAUSE_NONE;
	wqe->length = 0;
}

/* Complete if it is for a SEND or a WRITE. */
static inline void request_header(const struct qp *qp, const struct ibv_send_wr *wr,
				  enum transport transport, enum ibv_wr_opcode opcode,
				  uint32_t length, uint32_t psn, struct packet_header *header)
{
	const struct work_rule *rule = &work_rules[opcode];
	bool is_send = rule->operation == OP_SEND;
	uint32_t flags = rule->flags, dest_qpn = qp->attr.dest_qp_num, source = 0;
	uint32_t key = is_send ? 0 : wr->wr.rdma.rkey;
	header_word *words = (header_word *)header;

	if (unlikely(wr->send_flags & IBV_SEND_SOLICITED) && (is_send || rule->flags))
		flags |= PACKET_SOLICITED;
	if (transport == TRANSPORT_UD) {
		dest_qpn = wr->wr.ud.remote_qpn & QPN_MASK;
		source = qp->qpn;
		key = wr->wr.ud.remote_qkey & QKEY_OF_QP ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	} else if (unlikely(transport == TRANSPORT_XRC)) {
		source = wr->qp_type.xrc.remote_srqn & QPN_MASK;
	}
	words[HEADER_WORD(operation)] = qp->request_word | HEADER_BITS(operation, rule->operation) |
					HEADER_BITS(flags, flags);
	words[HEADER_WORD(psn)] = HEADER_BITS(dest_qpn, dest_qpn) | HEADER_BITS(psn, psn);
	words[HEADER_WORD(length)] =
		HEADER_BITS(length, length) | HEADER_BITS(immediate, wr->imm_data);
	words[HEADER_WORD(rkey)] = HEADER_BITS(source_qpn, source) | HEADER_BITS(rkey, key);
	header->address = is_send ? 0 : wr->wr.rdma.remote_addr;
	header->swap_add = is_send ? 0 : HEADER_BITS(total_length, length);
	header->compare = 0;
}

/* After a change of state, before which the MTU and the incarnation cannot matter. */
static inline void request_prepare(struct qp *qp)
{
	uint8_t flags =
		PACKET_ONLY | (transport_is_reliable(qp->transport) ? PACKET_ACK_REQUEST : 0);

	qp->request_word = HEADER_BITS(flags, flags) | HEADER_BITS(transport, qp->transport) |
			   HEADER_BITS(incarnation, qp->incarnation) |
			   HEADER_BITS(mtu_shift, qp->mtu_shift);
	qp->longest_packet = MIN(1U << qp->mtu_shift, qp->nic->config.limits.max_message);
}
