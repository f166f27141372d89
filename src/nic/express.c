#include "nic/express.h"

#include "nic/completion.h"
#include "nic/reliability.h"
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

bool express_send(struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.next);
	uint32_t length = wqe->length;

	if (unlikely(qp->sq.next != qp->sq.started || qp->sq.next + 1 != qp->sq.posted ||
		     qp->state != IBV_QPS_RTS || requester->responses_due ||
		     wqe->header.operation > OP_WRITE || wqe->failure ||
		     !is_one_packet(qp, length) ||
		     requester->new_psn - requester->unacked_psn >= qp->link.window))
		return false;
	wqe->header.psn = requester->new_psn & PSN_MASK;

	struct iovec piece = { wqe->sges, length };

	if (!(wqe->flags & IBV_SEND_INLINE))
		piece.iov_base = find_in_first_sge(qp, wqe->sges, qp->pd, 0, length);
	if (unlikely(!piece.iov_base))
		return false;

	struct burst burst = { wqe->header, wqe_path(qp, wqe), &piece, 1 };
	int32_t budget = TURN_BYTES;

	burst.header.length = length;
	if (burst.header.operation == OP_WRITE && nic_op(qp->nic, prefers_direct)(qp->nic, qp))
		return false;
	if (unlikely(transmit_burst(qp, &burst, &budget).status != TRANSFER_DONE))
		return false;
	requester_start(qp, wqe, 1);
	requester_sent(qp, wqe, 1);
	return true;
}

bool express_take_ack(struct qp *qp, const struct packet_header *ack)
{
	const struct requester *requester = &qp->requester;
	uint32_t ahead = (ack->psn - requester->unacked_psn) & PSN_MASK;

	if (unlikely(ahead >= requester->new_psn - requester->unacked_psn || qp->stalls ||
		     ack->transport != qp->transport || !requester_is_addressed(qp, ack)))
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
		     request->transport != qp->transport || !is_one_packet(qp, length) ||
		     (request->mtu_shift && request->mtu_shift != qp->mtu_shift)))
		return false;

	void *to = is_send ? find_receive_buffer(qp, length) : find_write_target(qp, request);

	if (unlikely(!to || nic_op(qp->nic, place)(to, payload, length)))
		return false;

	sequence = responder_advance(qp, sequence, 1, 1);
	qp->responder.peer_incarnation = request->incarnation;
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
