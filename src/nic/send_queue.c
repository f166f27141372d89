/* Posting to the send queue. */
#include "nic/qp.h"

#include <inttypes.h>

#define RELIABLE (1 << TRANSPORT_RC | 1 << TRANSPORT_XRC)
#define CONNECTED (RELIABLE | 1 << TRANSPORT_UC)
#define ANY (CONNECTED | 1 << TRANSPORT_UD)

#define WC_FLUSH 8
#define WC_ATOMIC_WRITE 9

/* A Q_Key with this bit stands for the QP's own. */
#define QKEY_OF_QP 0x80000000U

static const struct work_rule work_rules[] = {
	[IBV_WR_SEND] = { "SEND", OP_SEND, 0, ANY, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { "SEND", OP_SEND, PACKET_IMMEDIATE, ANY, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_INV] = { "SEND", OP_SEND, PACKET_INVALIDATE, RELIABLE, IBV_WC_SEND },
	[IBV_WR_RDMA_WRITE] = { "RDMA WRITE", OP_WRITE, 0, CONNECTED, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { "RDMA WRITE", OP_WRITE, PACKET_IMMEDIATE, CONNECTED,
					 IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_READ] = { "RDMA READ", OP_READ, 0, RELIABLE, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { "compare-and-swap", OP_COMPARE_SWAP, 0, RELIABLE,
					IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { "fetch-and-add", OP_FETCH_ADD, 0, RELIABLE,
					  IBV_WC_FETCH_ADD },
	[WR_ATOMIC_WRITE] = { "atomic write", OP_ATOMIC_WRITE, 0, RELIABLE, WC_ATOMIC_WRITE },
	[WR_FLUSH] = { "flush", OP_FLUSH, 0, RELIABLE, WC_FLUSH },
	[IBV_WR_LOCAL_INV] = { "local invalidate", 0, 0, CONNECTED, IBV_WC_LOCAL_INV, true },
	[IBV_WR_BIND_MW] = { "window bind", 0, 0, CONNECTED, IBV_WC_BIND_MW, true },
};

static int check_request(const struct qp *qp, const struct ibv_send_wr *wr, struct refusal *why)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;

	if (unlikely(!qp->sq.wqes))
		return refuse(why, EINVAL, "an XRC receiving QP has no send queue");
	if (unlikely(qp->state < IBV_QPS_RTS))
		return refuse(why, EINVAL, "the QP is in %s, and must reach RTS before it can send",
			      qp_state_name(qp->state));
	if (unlikely(qp->sq.staged - qp->sq.released >= cap->max_send_wr))
		return refuse(why, ENOMEM,
			      "the send queue is full: its %u slots come free when a later "
			      "signalled completion is polled",
			      cap->max_send_wr);
	if (unlikely(wr->opcode >= ARRAY_SIZE(work_rules) || !work_rules[wr->opcode].name))
		return refuse(why, EINVAL, "opcode %d is not one that this device has", wr->opcode);
	return 0;
}

static int copy_inline_data(struct qp *qp, const struct ibv_send_wr *wr, struct send_wqe *wqe,
			    struct refusal *why)
{
	uint32_t room = MAX(qp->attr.cap.max_inline_data, sizeof(uint64_t));

	if (unlikely(operation_draws_response(wqe->rule->operation) &&
		     wqe->rule->operation != OP_ATOMIC_WRITE))
		return refuse(why, EINVAL, "IBV_SEND_INLINE does not go with %s", wqe->rule->name);

	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (unlikely(sge->length > room - wqe->length))
			return refuse(
				why, ENOMEM,
				"the inline data is longer than the QP's max_inline_data of %u",
				qp->attr.cap.max_inline_data);
		if (unlikely(qp->nic->config.ops.copy((char *)wqe->sges + wqe->length,
						      (const void *)(uintptr_t)sge->addr,
						      sge->length)))
			return refuse(why, EFAULT, "the inline data at %#" PRIx64 " cannot be read",
				      sge->addr);
		wqe->length += sge->length;
	}
	return 0;
}

static int copy_sges(const struct qp *qp, const struct ibv_send_wr *wr, struct send_wqe *wqe,
		     struct refusal *why)
{
	uint64_t length = 0;

	if (unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
		return refuse(why, ENOMEM, "num_sge is %d, and the QP's max_send_sge is %u",
			      wr->num_sge, qp->attr.cap.max_send_sge);
	for (int i = 0; i < wr->num_sge; i++) {
		wqe->sges[i] = wr->sg_list[i];
		length += wr->sg_list[i].length;
	}
	wqe->length = MIN(length, UINT32_MAX);
	return 0;
}

static void copy_bind(const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	wqe->bind = (struct window_bind){
		.address = info->addr,
		.length = info->length,
		.window_key = wr->bind_mw.mw ? wr->bind_mw.mw->rkey : 0,
		.new_key = wr->bind_mw.rkey,
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = info->mw_access_flags,
	};
}

static void copy_remote(const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	wqe->remote.srq_number = wr->qp_type.xrc.remote_srqn;
	switch (wqe->rule->operation) {
	case OP_COMPARE_SWAP:
	case OP_FETCH_ADD:
		wqe->remote.address = wr->wr.atomic.remote_addr;
		wqe->remote.rkey = wr->wr.atomic.rkey;
		wqe->remote.swap_add = wr->wr.atomic.compare_add;
		wqe->remote.compare = 0;
		if (wqe->rule->operation == OP_COMPARE_SWAP) {
			wqe->remote.swap_add = wr->wr.atomic.swap;
			wqe->remote.compare = wr->wr.atomic.compare_add;
		}
		break;
	default:
		wqe->remote.address = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
	}
}

/* What hardware finds only when it fetches the request, and so reports in a completion. */
static enum cause find_failure(const struct qp *qp, const struct send_wqe *wqe)
{
	enum operation operation = wqe->rule->operation;

	if (unlikely(!(wqe->rule->transports & (1 << qp->transport))))
		return CAUSE_OPCODE_UNSUPPORTED;
	if (unlikely(qp->transport == TRANSPORT_UD && wqe->length > 1U << qp->mtu_shift))
		return CAUSE_DATAGRAM_TOO_LONG;
	if (unlikely(wqe->length > qp->nic->config.limits.max_message))
		return CAUSE_MESSAGE_TOO_LONG;
	if (unlikely(operation_is_atomic(operation) && wqe->length != sizeof(uint64_t)))
		return CAUSE_ATOMIC_LENGTH;
	return CAUSE_NONE;
}

int qp_stage_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		  struct refusal *why)
{
	int error = check_request(qp, wr, why);

	if (unlikely(error))
		return error;

	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.staged);

	wqe->wr_id = wr->wr_id;
	wqe->rule = &work_rules[wr->opcode];
	wqe->flags = wr->send_flags | (qp->signals_all ? IBV_SEND_SIGNALED : 0);
	wqe->immediate = wr->imm_data;
	wqe->length = 0;
	if (wr->opcode == WR_ATOMIC_WRITE)
		wqe->flags |= IBV_SEND_INLINE;
	if (!wqe->rule->is_local) {
		error = wqe->flags & IBV_SEND_INLINE ? copy_inline_data(qp, wr, wqe, why) :
						       copy_sges(qp, wr, wqe, why);
		if (unlikely(error))
			return error;
	}
	wqe->failure = find_failure(qp, wqe);

	if (unlikely(wr->opcode == IBV_WR_BIND_MW)) {
		copy_bind(wr, wqe);
	} else if (qp->transport != TRANSPORT_UD) {
		copy_remote(wr, wqe);
	} else if (!wqe->failure) {
		if (unlikely(!path))
			return refuse(why, EINVAL, "wr.ud.ah is NULL");
		wqe->datagram.path = *path;
		wqe->datagram.qpn = wr->wr.ud.remote_qpn & QPN_MASK;
		wqe->datagram.qkey =
			wr->wr.ud.remote_qkey & QKEY_OF_QP ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	}
	qp->sq.staged++;
	return 0;
}

void qp_discard_staged(struct qp *qp)
{
	qp->sq.staged = qp->sq.posted;
}
