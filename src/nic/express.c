#include "nic/express.h"

#include "nic/completion.h"
#include "nic/reliability.h"
#include "nic/request.h"
#include "nic/requester.h"
#include "nic/responder.h"

static bool is_one_packet(const struct qp *qp, uint32_t length)
{
	return length && length <= LARGEST_MTU && !((length - 1) >> qp->mtu_shift);
}

static void *find_in_first_sge(struct qp *qp, const struct ibv_sge *sge, const struct pd *pd,
			       uint32_t rights, uint32_t length)
{
	struct access access = {
		.key = sge->lkey,
		.pd = pd->id,
		.rights = rights,
		.address = sge->addr,
		.length = length,
	};

	return likely(length <= sge->length) ? dma_find(qp, &access) : NULL;
}

static bool may_send_at_once(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct requester *requester = &qp->requester;

	/* The four opcodes below READ are SEND and WRITE, with and without immediate data. */
	return wr->opcode < IBV_WR_RDMA_READ && wr->num_sge == 1 && request_suits(qp, wr) &&
	       qp->state == IBV_QPS_RTS && qp->sq.next == qp->sq.staged &&
	       !send_queue_is_full(qp) && !requester->responses_due &&
	       requester->new_psn - requester->unacked_psn < qp->link.window && !qp->is_waiting &&
	       !qp->stalls && may_skip_scheduler(qp->nic);
}

/* Where a retry would find the data too. */
static void *find_send_data(struct qp *qp, const struct ibv_send_wr *wr, struct ibv_sge sge,
			    struct send_wqe *wqe)
{
	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		wqe->sges[0] = sge;
		return find_in_first_sge(qp, &sge, qp->pd, 0, sge.length);
	}
	if (unlikely(sge.length > qp->attr.cap.max_inline_data ||
		     nic_op(qp->nic, copy)(wqe->sges, (const void *)(uintptr_t)sge.addr,
					   sge.length)))
		return NULL;
	return wqe->sges;
}

/* As with a ConnectX's BlueFlame, the packet leaves first, and the queue is written behind it. */
bool express_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path)
{
	if (unlikely(!may_send_at_once(qp, wr)))
		return false;

	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.next);
	struct ibv_sge sge = *wr->sg_list;

	if (qp->transport != TRANSPORT_UD)
		path = &qp->path;
	if (unlikely(!is_one_packet(qp, sge.length) ||
		     sge.length > qp->nic->config.limits.max_message || !path ||
		     (wr->opcode == IBV_WR_RDMA_WRITE &&
		      nic_op(qp->nic, prefers_direct)(qp->nic, qp))))
		return false;

	struct iovec piece = { .iov_len = sge.length };
	int32_t budget = TURN_BYTES;
	struct burst burst;

	/* The header first: the link's wide loads of it would wait for narrow stores just before.
	 */
	request_header(qp, wr, sge.length, &burst.header);
	burst.header.psn = qp->requester.new_psn & PSN_MASK;
	burst.path = path;
	burst.pieces = &piece;
	burst.piece_count = 1;
	piece.iov_base = find_send_data(qp, wr, sge, wqe);
	if (unlikely(!piece.iov_base ||
		     transmit_burst(qp, &burst, &budget).status != TRANSFER_DONE))
		return false;

	request_begin(qp, wr, wqe);
	wqe->header = burst.header;
	wqe->length = sge.length;
	qp->sq.posted = ++qp->sq.staged;
	requester_start(qp, wqe, 1);
	requester_sent(qp, wqe, 1);
	return true;
}

bool express_take_ack(struct qp *qp, const struct packet_header *ack)
{
	const struct requester *requester = &qp->requester;
	uint32_t ahead = (ack->psn - requester->unacked_psn) & PSN_MASK;

	if (unlikely(ahead >= requester->new_psn - requester->unacked_psn || qp->stalls ||
		     qp->nic->is_watched || ack->transport != qp->transport ||
		     !requester_is_addressed(qp, ack)))
		return false;
	count_received(qp->port, 1, 0);
	reliability_acknowledge(qp, requester->unacked_psn + ahead + 1);
	return true;
}

static void *find_receive_buffer(struct qp *qp, uint32_t length)
{
	const struct receive_queue *queue = qp->srq ? &qp->srq->queue : &qp->rq;
	const struct receive_wqe *wqe = receive_queue_at(queue, queue->taken);

	if (unlikely(queue->taken == queue->posted || !wqe->sge_count))
		return NULL;
	return find_in_first_sge(qp, wqe->sges, qp->srq ? qp->srq->pd : qp->pd,
				 IBV_ACCESS_LOCAL_WRITE, length);
}

static void *find_write_target(struct qp *qp, const struct packet_header *request)
{
	struct access access = {
		.key = request->rkey,
		.pd = qp->pd->id,
		.rights = IBV_ACCESS_REMOTE_WRITE,
		.address = request->address,
		.length = request->length,
	};

	if (unlikely(request->operation != OP_WRITE || (request->flags & PACKET_IMMEDIATE) ||
		     request->total_length != request->length ||
		     !(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE)))
		return NULL;
	return dma_find(qp, &access);
}

bool express_receive(struct qp *qp, const struct packet_header *request, const void *payload)
{
	uint64_t sequence = responder_sequence(qp);
	uint32_t length = request->length;
	bool is_send = request->operation == OP_SEND;

	if (unlikely(!qp->responder.is_predictable || request->psn != sequence_psn(sequence) ||
		     (request->flags & (PACKET_ONLY | PACKET_INVALIDATE)) != PACKET_ONLY ||
		     request->incarnation != qp->responder.peer_incarnation ||
		     request->transport != qp->transport || !is_one_packet(qp, length) ||
		     (request->mtu_shift && request->mtu_shift != qp->mtu_shift)))
		return false;

	void *to = is_send ? find_receive_buffer(qp, length) : find_write_target(qp, request);

	if (unlikely(!to || nic_op(qp->nic, place)(to, payload, length)))
		return false;

	sequence = responder_advance(qp, sequence, 1, 1);
	count_received(qp->port, 1, length);
	if (transport_is_reliable(qp->transport))
		responder_acknowledge(qp, sequence);
	if (is_send) {
		take_receive(qp, qp->srq);
		receive_completion(qp, request, length);
		complete_receive(qp, request->flags & PACKET_SOLICITED);
	}
	return true;
}
