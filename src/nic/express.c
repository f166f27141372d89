#include "nic/express.h"

#include "nic/completion.h"
#include "nic/emit.h"
#include "nic/reliability.h"
#include "nic/request.h"
#include "nic/requester.h"
#include "nic/responder.h"

/* The queues of a thousand busy QPs do not fit the cache, so their WQEs are fetched ahead. */
#define SENDS_AHEAD 2
#define RECEIVES_AHEAD 4

static bool is_one_packet(const struct qp *qp, uint32_t length)
{
	return length - 1 < qp->longest_packet;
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

	return wr->num_sge == 1 && qp->state == IBV_QPS_RTS && qp->sq.next == qp->sq.staged &&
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

static OUT_OF_LINE bool transmit_packet(struct qp *qp, const struct packet_header *header,
					const struct path *path, void *payload)
{
	struct burst burst = { .path = path,
			       .pieces = &(struct iovec){ payload, header->length },
			       .piece_count = 1 };
	int32_t budget = TURN_BYTES;

	header_copy(&burst.header, header, HEADER_WORDS);
	return transmit_burst(qp, &burst, &budget).status == TRANSFER_DONE;
}

static void post(struct qp *qp, const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
		 uint32_t length, bool is_watched)
{
	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.next);

	request_begin(qp, wr, opcode, wqe);
	wqe->length = length;
	if (is_watched) {
		emit_activity(qp->nic, EVENT_SEND_STAGED, .qp = qp, .request = wr, .send = wqe);
		emit_activity(qp->nic, EVENT_SEND_POSTED, .qp = qp, .send = wqe);
		emit_activity(qp->nic, EVENT_BURST_OFFERED, .qp = qp);
	}
	qp->sq.posted = ++qp->sq.staged;
}

/*
 * As with a ConnectX's BlueFlame, the packet leaves first, and the queue is written behind it.
 * Observers, though, hear of the request first, so then the scheduler takes over what cannot leave.
 */
static inline __attribute__((always_inline)) bool
send_as(struct qp *qp, const struct ibv_send_wr *wr, enum transport transport,
	enum ibv_wr_opcode opcode, const struct path *path, bool is_watched)
{
	if (unlikely(!may_send_at_once(qp, wr) || !request_suits(transport, opcode)))
		return false;

	struct nic *nic = qp->nic;
	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.next);
	struct ibv_sge sge = *wr->sg_list;

	if (transport != TRANSPORT_UD)
		path = &qp->path;
	if (unlikely(!is_one_packet(qp, sge.length) || !path) ||
	    (opcode == IBV_WR_RDMA_WRITE && !is_watched && nic_op(nic, prefers_direct)(nic, qp)))
		return false;

	void *payload = find_send_data(qp, wr, sge, wqe);

	if (unlikely(!payload))
		return false;
	request_header(qp, wr, transport, opcode, sge.length, qp->requester.new_psn & PSN_MASK,
		       &wqe->header);
	if (is_watched)
		post(qp, wr, opcode, sge.length, true);

	struct lone_packet packet = { &wqe->header, path,      payload,
				      sge.length,   transport, work_rules[opcode].operation };

	if (likely(nic_has_op(nic, pass_packet) && nic_op(nic, pass_packet)(nic, qp, packet))) {
		count_sent(qp->port, 1, sge.length);
		if (is_watched)
			emit_activity(nic, EVENT_BURST_SENT, .qp = qp, .header = &wqe->header,
				      .bytes_landed = sge.length);
	} else if (is_watched) {
		schedule(qp);
		return true;
	} else if (!transmit_packet(qp, &wqe->header, path, payload)) {
		return false;
	}
	if (!is_watched)
		post(qp, wr, opcode, sge.length, false);
	requester_start(qp, wqe, 1);
	requester_sent(qp, wqe, 1);

	const char *later = (const char *)send_queue_at(&qp->sq, qp->sq.next + SENDS_AHEAD);

	__builtin_prefetch(later, 1);
	__builtin_prefetch(later + CACHE_LINE, 1);
	return true;
}

/* The four opcodes below READ are SEND and WRITE, with and without immediate data. */
static FLAT bool send_any(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path)
{
	return wr->opcode < IBV_WR_RDMA_READ &&
	       send_as(qp, wr, qp->transport, wr->opcode, path, false);
}

/* Not UD, whose WQE would need its path for the scheduler. */
static FLAT bool send_watched(struct qp *qp, const struct ibv_send_wr *wr)
{
	return wr->opcode < IBV_WR_RDMA_READ &&
	       send_as(qp, wr, qp->transport, wr->opcode, NULL, true);
}

/* The commonest kinds get copies of their own, in which the compiler decides the branches. */
bool express_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path)
{
	if (unlikely(qp->nic->is_watched))
		return send_watched(qp, wr);
	if (likely(qp->transport == TRANSPORT_RC && wr->opcode == IBV_WR_SEND))
		return send_as(qp, wr, TRANSPORT_RC, IBV_WR_SEND, NULL, false);
	if (likely(qp->transport == TRANSPORT_RC && wr->opcode == IBV_WR_RDMA_WRITE))
		return send_as(qp, wr, TRANSPORT_RC, IBV_WR_RDMA_WRITE, NULL, false);
	if (qp->transport == TRANSPORT_UD && wr->opcode == IBV_WR_SEND)
		return send_as(qp, wr, TRANSPORT_UD, IBV_WR_SEND, path, false);
	return send_any(qp, wr, path);
}

static void tell_of_arrival(const struct qp *qp, const struct packet_header *header)
{
	if (unlikely(qp->nic->is_watched))
		emit_burst(EVENT_BURST_RECEIVED, qp, header, header->length);
}

bool express_take_ack(struct qp *qp, const struct packet_header *ack)
{
	const struct requester *requester = &qp->requester;
	uint32_t ahead = (ack->psn - requester->unacked_psn) & PSN_MASK;

	if (unlikely(ahead >= requester->new_psn - requester->unacked_psn || qp->stalls ||
		     qp->nic->takes_faults || ack->transport != qp->transport ||
		     !requester_is_addressed(qp, ack)))
		return false;
	tell_of_arrival(qp, ack);
	count_received(qp->port, 1, 0);
	reliability_acknowledge(qp, requester->unacked_psn + ahead + 1);
	return true;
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

	if (unlikely((request->flags & PACKET_IMMEDIATE) ||
		     request->total_length != request->length ||
		     !(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE)))
		return NULL;
	return dma_find(qp, &access);
}

static OUT_OF_LINE void transmit_ack(struct qp *qp, uint64_t sequence)
{
	responder_acknowledge(qp, sequence);
}

static void acknowledge(struct qp *qp, uint64_t sequence)
{
	struct nic *nic = qp->nic;

	if (likely(!qp->responder.owes_ack && !qp->responder.replies_owed && !nic->is_watched &&
		   nic_has_op(nic, pass_ack) &&
		   nic_op(nic, pass_ack)(nic, qp, sequence_psn(sequence - 1))))
		count_sent(qp->port, 1, 0);
	else
		transmit_ack(qp, sequence);
}

static bool is_predicted(const struct qp *qp, const struct packet_header *request)
{
	return likely(qp->responder.is_predictable && request->operation <= OP_WRITE &&
		      (request->flags & (PACKET_ONLY | PACKET_INVALIDATE)) == PACKET_ONLY &&
		      request->incarnation == qp->responder.peer_incarnation &&
		      request->transport == qp->transport &&
		      (likely(request->mtu_shift == qp->mtu_shift) || !request->mtu_shift));
}

static bool place(struct qp *qp, void *to, const void *payload, uint32_t length)
{
	return likely(to && !nic_op(qp->nic, place)(to, payload, length));
}

static struct receive_queue *receive_queue_of(struct qp *qp)
{
	return qp->srq ? &qp->srq->queue : &qp->rq;
}

static void *find_receive_buffer(struct qp *qp, uint32_t length)
{
	const struct receive_queue *queue = receive_queue_of(qp);
	const struct receive_wqe *wqe = receive_queue_at(queue, queue->taken);
	const struct pd *pd = qp->srq ? qp->srq->pd : qp->pd;

	__builtin_prefetch(receive_queue_at(queue, queue->taken + RECEIVES_AHEAD));
	if (unlikely(queue->taken == queue->posted || !wqe->sge_count))
		return NULL;
	return find_in_first_sge(qp, wqe->sges, pd, IBV_ACCESS_LOCAL_WRITE, length);
}

static OUT_OF_LINE void complete_watched(struct qp *qp, const struct packet_header *send)
{
	tell_of_arrival(qp, send);
	take_receive(qp, qp->srq);
	receive_completion(qp, send, send->length);
	complete_receive(qp, send->flags & PACKET_SOLICITED);
}

static bool take_send(struct qp *qp, const struct packet_header *send, const void *payload,
		      uint32_t length)
{
	struct receive_queue *queue = receive_queue_of(qp);
	const struct receive_wqe *wqe = receive_queue_at(queue, queue->taken);

	if (!place(qp, find_receive_buffer(qp, length), payload, length))
		return false;
	if (unlikely(qp->nic->is_watched))
		complete_watched(qp, send);
	else
		complete_oldest_receive(qp, queue, wqe, send);
	return true;
}

static bool take_write(struct qp *qp, const struct packet_header *write, const void *payload,
		       uint32_t length)
{
	if (!place(qp, find_write_target(qp, write), payload, length))
		return false;
	tell_of_arrival(qp, write);
	return true;
}

static bool expects_datagram(const struct qp *qp, const struct packet_header *header)
{
	return header->transport == TRANSPORT_UD && header->operation == OP_SEND &&
	       qp->state == IBV_QPS_RTS && !qp->stalls && !qp->responder.receive &&
	       !qp->nic->takes_faults;
}

static FLAT bool take_datagram(struct qp *qp, const struct packet_header *header,
			       const void *payload, const struct path *path)
{
	char *to = header->qkey == qp->attr.qkey ?
			   find_receive_buffer(qp, GRH_SIZE + header->length) :
			   NULL;

	if (unlikely(!to) ||
	    (path->has_grh &&
	     nic_op(qp->nic, copy)(to, datagram_grh(qp->nic, header, path), GRH_SIZE)) ||
	    !place(qp, to + GRH_SIZE, payload, header->length) || !take_receive(qp, qp->srq))
		return false;
	tell_of_arrival(qp, header);
	datagram_complete(qp, header, path);
	return true;
}

bool express_train_begin(struct express_train *train, struct qp *qp,
			 const struct packet_header *first, const struct path *path)
{
	*train = (struct express_train){
		.qp = qp,
		.kind = ((const header_word *)first)[HEADER_WORD(operation)],
		.sequence = responder_sequence(qp),
	};
	if (likely(qp->transport != TRANSPORT_UD))
		return is_predicted(qp, first);
	train->datagram_path = path;
	return expects_datagram(qp, first);
}

bool express_train_take(struct express_train *train, const struct packet_header *request,
			const void *payload)
{
	const header_word *words = (const header_word *)request;
	struct qp *qp = train->qp;
	uint32_t psn = psn_add(sequence_psn(train->sequence), train->count);
	uint32_t length = request->length;
	bool is_taken;

	if (unlikely(words[HEADER_WORD(operation)] != train->kind || request->dest_qpn != qp->qpn ||
		     !is_one_packet(qp, length)))
		return false;
	if (unlikely(train->datagram_path))
		is_taken = take_datagram(qp, request, payload, train->datagram_path);
	else if (unlikely(request->psn != psn))
		is_taken = false;
	else if (request->operation == OP_SEND)
		is_taken = take_send(qp, request, payload, length);
	else
		is_taken = take_write(qp, request, payload, length);
	if (unlikely(!is_taken))
		return false;
	train->count++;
	train->bytes += length;
	return true;
}

void express_train_end(const struct express_train *train)
{
	struct qp *qp = train->qp;

	count_received(qp->port, train->count, train->bytes);
	if (unlikely(!train->count || train->datagram_path))
		return;

	uint64_t sequence = responder_advance(qp, train->sequence, train->count, train->count);

	if (likely(transport_is_reliable(qp->transport)))
		acknowledge(qp, sequence);
}

bool express_receive(struct qp *qp, const struct packet_header *request, const void *payload,
		     const struct path *path)
{
	struct express_train train;

	if (!express_train_begin(&train, qp, request, path) ||
	    !express_train_take(&train, request, payload))
		return false;
	express_train_end(&train);
	return true;
}

static bool add_receive(struct qp *qp, struct srq *srq, const struct ibv_recv_wr *wr)
{
	struct receive_queue *queue = srq ? &srq->queue : &qp->rq;
	struct nic *nic = srq ? srq->nic : qp->nic;

	/* A queue that has a slot takes at least one SGE. */
	if (unlikely(wr->num_sge != 1 || receive_queue_is_full(queue)))
		return false;
	receive_queue_add(queue, wr->wr_id, wr->sg_list, 1);
	if (unlikely(nic->is_watched))
		emit_posted_receive(nic, qp, srq);
	return true;
}

bool express_post_receive(struct qp *qp, const struct ibv_recv_wr *wr)
{
	return likely(qp->state > IBV_QPS_RESET && qp->state < IBV_QPS_ERR) &&
	       add_receive(qp, NULL, wr);
}

bool express_post_shared_receive(struct srq *srq, const struct ibv_recv_wr *wr)
{
	return likely(!srq->has_failed) && add_receive(NULL, srq, wr);
}
