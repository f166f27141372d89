/* Posting to the send queue. */
#include "nic/emit.h"
#include "nic/express.h"
#include "nic/request.h"

#include <inttypes.h>
#include <string.h>

#define RELIABLE (1 << TRANSPORT_RC | 1 << TRANSPORT_XRC)
#define CONNECTED (RELIABLE | 1 << TRANSPORT_UC)
#define ANY (CONNECTED | 1 << TRANSPORT_UD)

#define WC_FLUSH 8
#define WC_ATOMIC_WRITE 9

#define UCX_NO_KEY 0xff

const struct work_rule work_rules[] = {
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

static COLD int refuse_request(const struct qp *qp, const struct ibv_send_wr *wr,
			       struct refusal *why)
{
	if (!qp->sq.wqes)
		return refuse(why, EINVAL, "an XRC receiving QP has no send queue");
	if (qp->state < IBV_QPS_RTS)
		return refuse(why, EINVAL, "the QP is in %s, and must reach RTS before it can send",
			      qp_state_name(qp->state));
	if (send_queue_is_full(qp))
		return refuse(why, ENOMEM,
			      "the send queue is full: its %u slots come free when a later "
			      "signalled completion is polled",
			      qp->attr.cap.max_send_wr);
	return refuse(why, EINVAL, "opcode %d is not one that this device has", wr->opcode);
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
		if (unlikely(nic_op(qp->nic, copy)((char *)wqe->sges + wqe->length,
						   (const void *)(uintptr_t)sge->addr,
						   sge->length)))
			return refuse(why, EFAULT, "the inline data at %#" PRIx64 " cannot be read",
				      sge->addr);
		wqe->length += sge->length;
	}
	return 0;
}

static COLD void copy_bind(const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	struct window_bind bind = {
		.address = info->addr,
		.length = info->length,
		.window_key = wr->bind_mw.mw ? wr->bind_mw.mw->rkey : 0,
		.new_key = wr->bind_mw.rkey,
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = info->mw_access_flags,
	};

	memcpy(wqe->sges, &bind, sizeof(bind));
}

/*
 * UCX fences by reading 8 bytes at address 0 under a key that it makes with a ConnectX's own
 * commands. On any other device it reads all the same, under its mark for "no key". It ignores the
 * data, and an empty READ orders as well and needs no key.
 */
static bool is_ucx_fence(const struct ibv_send_wr *wr, const struct send_wqe *wqe)
{
	return wr->opcode == IBV_WR_RDMA_READ && wr->wr.rdma.rkey == UCX_NO_KEY &&
	       !wr->wr.rdma.remote_addr && wqe->length == sizeof(uint64_t);
}

static void describe_drawing_request(const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	struct packet_header *header = &wqe->header;
	bool compares = header->operation == OP_COMPARE_SWAP;

	if (operation_is_atomic(header->operation) && wqe->length != sizeof(uint64_t))
		wqe->failure = CAUSE_ATOMIC_LENGTH;
	if (header->operation != OP_ATOMIC_WRITE)
		header->length = 0;
	if (unlikely(is_ucx_fence(wr, wqe)))
		wqe->length = header->total_length = 0;
	if (compares || header->operation == OP_FETCH_ADD) {
		header->address = wr->wr.atomic.remote_addr;
		header->rkey = wr->wr.atomic.rkey;
		header->swap_add = compares ? wr->wr.atomic.swap : wr->wr.atomic.compare_add;
		header->compare = compares ? wr->wr.atomic.compare_add : 0;
	}
}

/* What hardware finds only when it fetches the request, it reports in a completion. So do we. */
static int describe(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		    struct send_wqe *wqe, struct refusal *why)
{
	request_header(qp, wr, qp->transport, wr->opcode, wqe->length, 0, &wqe->header);
	if (wqe->length > qp->nic->config.limits.max_message)
		wqe->failure = CAUSE_MESSAGE_TOO_LONG;
	if (!request_suits(qp->transport, wr->opcode)) {
		wqe->failure = CAUSE_OPCODE_UNSUPPORTED;
	} else if (qp->transport == TRANSPORT_UD) {
		if (!path)
			return refuse(why, EINVAL, "wr.ud.ah is NULL");
		if (wqe->length > 1U << qp->mtu_shift)
			wqe->failure = CAUSE_DATAGRAM_TOO_LONG;
		*send_wqe_path(&qp->sq, wqe) = *path;
	} else if (operation_draws_response(wqe->header.operation)) {
		describe_drawing_request(wr, wqe);
	}
	return 0;
}

FLAT int qp_stage_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		       struct refusal *why)
{
	if (unlikely(qp->state < IBV_QPS_RTS || send_queue_is_full(qp) ||
		     wr->opcode >= ARRAY_SIZE(work_rules) || !work_rules[wr->opcode].name))
		return refuse_request(qp, wr, why);

	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.staged);
	int error = 0;

	request_begin(qp, wr, wr->opcode, wqe);
	if (unlikely(wqe->rule->is_local)) {
		if (wr->opcode == IBV_WR_BIND_MW)
			copy_bind(wr, wqe);
	} else if (unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge)) {
		error = refuse(why, ENOMEM, "num_sge is %d, and the QP's max_send_sge is %u",
			       wr->num_sge, qp->attr.cap.max_send_sge);
	} else if ((wr->send_flags & IBV_SEND_INLINE) || unlikely(wr->opcode == WR_ATOMIC_WRITE)) {
		wqe->flags |= IBV_SEND_INLINE;
		error = copy_inline_data(qp, wr, wqe, why);
	} else {
		wqe->length = sges_copy(wqe->sges, wr->sg_list, wr->num_sge);
	}
	if (likely(!error))
		error = describe(qp, wr, path, wqe, why);
	if (unlikely(error))
		return error;
	if (unlikely(qp->nic->is_watched))
		emit_staged_send(qp, wr);
	qp->sq.staged++;
	return 0;
}

int qp_post_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		 struct refusal *why)
{
	if (likely(express_send(qp, wr, path)))
		return 0;

	int error = qp_stage_send(qp, wr, path, why);

	if (likely(!error))
		qp_ring_doorbell(qp);
	return error;
}

void qp_discard_staged(struct qp *qp)
{
	qp->sq.staged = qp->sq.posted;
}
