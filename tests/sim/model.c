/* The checks. They use the plan, the completions and the memory, and no state of the transport. */
#include "workload.h"

#include <string.h>

static const enum ibv_wc_opcode completion_opcodes[] = {
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[WR_ATOMIC_WRITE] = 9, /* which older headers do not name */
};

/* Like expect(), about one request. */
#define expect_of(world, stream, index, check, condition, what)                       \
	expect(world, check, condition, "request %u of QP %#x %s", (unsigned)(index), \
	       (stream)->qp->qpn, what)

static struct stream *stream_of(struct world *world, uint32_t qpn)
{
	for_each_stream(stream, world)
		if (stream->qp->qpn == qpn)
			return stream;
	fail(world, CHECK_COMPLETION, "a completion names QP %#x, which nobody has", qpn);
}

static bool changes_target(const struct request *request)
{
	return is_atomic(request) || (is_write(request) && request->buffer.length);
}

/* The first request that has yet to change the target, or the count. */
static uint32_t next_to_land(struct stream *stream)
{
	while (stream->landed < stream->count && !changes_target(&stream->requests[stream->landed]))
		stream->landed++;
	return stream->landed;
}

static void land(struct world *world, struct stream *stream, const uint8_t *bytes, size_t length,
		 bool by_atomic)
{
	uint32_t index = next_to_land(stream);
	const struct request *request = &stream->requests[index];
	enum check check = by_atomic ? CHECK_ATOMIC : CHECK_ORDER;
	const void *expected;

	expect_of(world, stream, index, CHECK_BOUNDS,
		  index != stream->bad_request || bytes != stream->target + request->offset,
		  "was to be refused, and changed the target");
	expect(world, check,
	       index < MIN(stream->posted, stream->bad_request) &&
		       is_atomic(request) == by_atomic &&
		       bytes == stream->target + request->offset + stream->landed_bytes &&
		       length <= request->buffer.length - stream->landed_bytes,
	       "QP %#x changed %zu bytes at offset %td, when byte %u of request %u was next",
	       stream->qp->qpn, length, bytes - stream->target, stream->landed_bytes, index);
	expected =
		by_atomic ? (const void *)&request->result : request->data + stream->landed_bytes;
	expect_of(world, stream, index, by_atomic ? CHECK_ATOMIC : CHECK_INTACT,
		  !memcmp(bytes, expected, length), "left the wrong bytes in the target");
	stream->landed_bytes += length;
	if (stream->landed_bytes == request->buffer.length) {
		stream->landed++;
		stream->landed_bytes = 0;
	}
}

void model_stored(struct sim *sim, const void *address, size_t length, bool by_atomic)
{
	struct world *world = container_of(sim, struct world, sim);
	size_t offset = (uintptr_t)address - (uintptr_t)world->arena;
	const uint8_t *leaves;

	if (offset >= world->arena_size)
		return;
	leaves = world->leaves + offset;
	expect(world, CHECK_BOUNDS,
	       offset + length <= world->arena_used && !memchr(leaves, LEAVE_NONE, length),
	       "%zu bytes were stored at offset %zu of the arena", length, offset);
	if (*leaves >= LEAVE_TARGET)
		land(world, &world->streams[*leaves - LEAVE_TARGET], address, length, by_atomic);
	memcpy(world->mirror + offset, address, length);
}

/* A retry would hide a lost wake-up, or an acknowledgement that was never sent. */
void model_retried(struct world *world, const struct qp *qp)
{
	/* Between hosts, nothing tells a requester that its peer is waiting for pages. */
	if (!world->is_lossless ||
	    (world->paging_percent && world->sim.config.link == SIM_LINK_PACKETS))
		return;
	expect(world, CHECK_PROMPT, stream_of(world, qp->qpn)->is_doomed,
	       "QP %#x went back, though nothing was lost", qp->qpn);
}

/* The program has the request's buffer back, and reuses it. */
static void end_request(struct world *world, struct stream *stream)
{
	const struct request *request = &stream->requests[stream->ended++];

	buffer_allow(world, &request->buffer, LEAVE_NONE);
	buffer_fill(world, &request->buffer, NULL);
}

static void succeed(struct world *world, struct stream *stream)
{
	uint32_t index = stream->ended;
	const struct request *request = &stream->requests[index];

	expect_of(world, stream, index, CHECK_COMPLETION,
		  !stream->has_failed && index != stream->bad_request,
		  "got no completion with an error");
	expect_of(world, stream, index, CHECK_ORDER,
		  !is_reliable(stream) || next_to_land(stream) > index, "ended before it landed");
	if (brings_data(request))
		expect_of(world, stream, index, is_atomic(request) ? CHECK_ATOMIC : CHECK_INTACT,
			  buffer_holds(&request->buffer, 0, request->data, request->buffer.length),
			  "brought back the wrong bytes");
	stream->succeeded++;
	end_request(world, stream);
}

static bool may_fail_with(const struct world *world, const struct stream *stream,
			  enum ibv_wc_status status)
{
	bool is_peer_gone = stream->peer->qp->state == IBV_QPS_ERR;

	if (stream->has_failed)
		return status == IBV_WC_WR_FLUSH_ERR;
	if (stream->ended == stream->bad_request && status == stream->bad_status)
		return true;
	if (stream->was_stopped && status == IBV_WC_WR_FLUSH_ERR)
		return true;
	/* If nothing is lost, a bad request is answered, and so are all before it. */
	if (stream->bad_request != NO_REQUEST)
		return !world->is_lossless && is_peer_gone && status == IBV_WC_RETRY_EXC_ERR;
	return stream->is_doomed &&
	       (status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR);
}

static bool is_signalled(const struct stream *stream, uint32_t index)
{
	return stream->signals_all || stream->requests[index].wr.send_flags & IBV_SEND_SIGNALED;
}

void model_send_completed(struct world *world, const struct ibv_wc *wc)
{
	struct stream *stream = stream_of(world, wc->qp_num);
	const struct request *request;

	expect_of(world, stream, wc->wr_id, CHECK_COMPLETION,
		  wc->wr_id >= stream->ended && wc->wr_id < stream->posted,
		  "ended while it was not outstanding");
	while (stream->ended < wc->wr_id) {
		expect_of(world, stream, stream->ended, CHECK_COMPLETION,
			  !is_signalled(stream, stream->ended), "got no completion");
		succeed(world, stream);
	}
	if (wc->status) {
		expect(world, CHECK_COMPLETION, may_fail_with(world, stream, wc->status),
		       "request %lu of QP %#x ended with status %d", wc->wr_id, wc->qp_num,
		       wc->status);
		stream->has_failed = true;
		end_request(world, stream);
		return;
	}
	request = &stream->requests[wc->wr_id];
	expect_of(world, stream, wc->wr_id, CHECK_COMPLETION,
		  is_signalled(stream, wc->wr_id) &&
			  wc->opcode == completion_opcodes[request->wr.opcode] &&
			  (!brings_data(request) || wc->byte_len == request->buffer.length),
		  "got a completion that does not fit it");
	succeed(world, stream);
}

static uint32_t header_size(const struct stream *stream)
{
	return stream->qp->type == IBV_QPT_UD ? GRH_SIZE : 0;
}

static bool describes(const struct ibv_wc *wc, const struct stream *stream,
		      const struct request *request)
{
	bool has_immediate = request->wr.opcode != IBV_WR_SEND;

	return takes_receive(request) &&
	       wc->opcode == (is_write(request) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV) &&
	       wc->byte_len == header_size(stream) + request->buffer.length &&
	       !!(wc->wc_flags & IBV_WC_WITH_IMM) == has_immediate &&
	       (!has_immediate || wc->imm_data == request->wr.imm_data) &&
	       (!header_size(stream) || wc->src_qp == stream->qp->qpn);
}

static bool has_arrived(const struct stream *stream, const struct request *request,
			const struct buffer *buffer)
{
	if (is_write(request))
		return !memcmp(stream->target + request->offset, request->data,
			       request->buffer.length);
	return buffer_holds(buffer, header_size(stream), request->data, request->buffer.length);
}

/* The first request that has yet to take a receive, or the count. */
static uint32_t next_to_deliver(struct stream *stream)
{
	while (stream->delivered < stream->count &&
	       !takes_receive(&stream->requests[stream->delivered]))
		stream->delivered++;
	return stream->delivered;
}

static void deliver_reliably(struct world *world, struct stream *stream, const struct ibv_wc *wc,
			     const struct buffer *buffer)
{
	uint32_t index = next_to_deliver(stream);
	const struct request *request = &stream->requests[index];

	expect_of(world, stream, index, CHECK_ORDER,
		  index < MIN(stream->posted, stream->bad_request) &&
			  describes(wc, stream, request),
		  "was next, and another message came");
	expect_of(world, stream, index, CHECK_ORDER, next_to_land(stream) > index,
		  "overtook a WRITE or an atomic");
	expect_of(world, stream, index, CHECK_INTACT,
		  is_write(request) || has_arrived(stream, request, buffer),
		  "delivered the wrong bytes");
	stream->delivered++;
}

/* A message may be lost, and repeated or overtaken if packets are, but never damaged. */
static void deliver_unreliably(struct world *world, struct stream *stream, const struct ibv_wc *wc,
			       const struct buffer *buffer)
{
	uint32_t next = world->is_orderly ? next_to_deliver(stream) : 0;

	for (uint32_t index = next; index < stream->posted; index++) {
		const struct request *request = &stream->requests[index];

		if (describes(wc, stream, request) && has_arrived(stream, request, buffer)) {
			expect_of(world, stream, next, CHECK_ORDER,
				  !world->is_lossless || index == next, "was lost");
			stream->delivered = index + 1;
			return;
		}
	}
	fail(world, CHECK_INTACT, "QP %#x received what was not on its way", wc->qp_num);
}

static bool receive_may_fail_with(const struct world *world, const struct stream *stream,
				  enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		return stream->is_doomed || world->is_closing;
	case IBV_WC_LOC_LEN_ERR:
		return stream->peer->bad_status == IBV_WC_REM_INV_REQ_ERR;
	case IBV_WC_LOC_ACCESS_ERR:
		return stream->peer->bad_status == IBV_WC_REM_ACCESS_ERR;
	default:
		return false;
	}
}

void model_receive_completed(struct world *world, const struct ibv_wc *wc)
{
	struct stream *stream = stream_of(world, wc->qp_num);
	struct receiver *receiver = stream->receiver;
	struct receive *receive;

	expect(world, CHECK_COMPLETION,
	       wc->wr_id < receiver->depth && receiver->receives[wc->wr_id].is_posted,
	       "receive %lu of QP %#x ended while it was not posted", wc->wr_id, wc->qp_num);
	receive = &receiver->receives[wc->wr_id];
	expect(world, CHECK_COMPLETION, receiver->srq || receive->serial == receiver->completed,
	       "receive %lu of QP %#x ended out of turn", wc->wr_id, wc->qp_num);
	if (wc->status)
		expect(world, CHECK_COMPLETION, receive_may_fail_with(world, stream, wc->status),
		       "receive %lu of QP %#x ended with status %d", wc->wr_id, wc->qp_num,
		       wc->status);
	else if (is_reliable(stream))
		deliver_reliably(world, stream->peer, wc, &receive->buffer);
	else
		deliver_unreliably(world, stream->peer, wc, &receive->buffer);
	receiver->completed++;
	receive->is_posted = false;
	buffer_allow(world, &receive->buffer, LEAVE_NONE);
	buffer_fill(world, &receive->buffer, NULL);
}

/* An SRQ keeps the receives that no QP took. */
static void finish_receiver(struct world *world, const struct receiver *receiver)
{
	const struct srq *srq = receiver->srq;
	uint32_t kept = srq ? srq->queue.posted - srq->queue.taken : 0;

	expect(world, CHECK_COMPLETION, receiver->posted - receiver->completed == kept,
	       "%u receives never ended", receiver->posted - receiver->completed - kept);
}

void model_finish(struct world *world)
{
	for_each_stream(stream, world) {
		uint32_t undelivered = next_to_deliver(stream);
		bool must_arrive = is_reliable(stream) || world->is_lossless;

		expect_of(world, stream, undelivered, CHECK_ORDER,
			  !must_arrive || undelivered >= stream->succeeded,
			  "succeeded and never arrived");
		for (uint32_t i = 0; must_arrive && !is_reliable(stream) && i < stream->count; i++)
			expect_of(world, stream, i, CHECK_INTACT,
				  !is_write(&stream->requests[i]) ||
					  has_arrived(stream, &stream->requests[i], NULL),
				  "is not in the target");
		if (stream->receiver)
			finish_receiver(world, stream->receiver);
	}
	expect(world, CHECK_BOUNDS, !memcmp(world->arena, world->mirror, world->arena_used),
	       "memory changed by other means than the environment's copies");
}
