#include "nic/responder.h"

#include "nic/completion.h"
#include "nic/device_region.h"
#include "nic/emit.h"
#include "nic/stale.h"
#include "nic/trap.h"

#define FLUSH_PLACEMENT_GLOBAL 1
#define FLUSH_PLACEMENT_PERSISTENT 2
#define FLUSH_WHOLE_REGION (1 << 4)

const uint32_t needed_rights[OP_COUNT] = {
	[OP_WRITE] = IBV_ACCESS_REMOTE_WRITE,	      [OP_READ] = IBV_ACCESS_REMOTE_READ,
	[OP_COMPARE_SWAP] = IBV_ACCESS_REMOTE_ATOMIC, [OP_FETCH_ADD] = IBV_ACCESS_REMOTE_ATOMIC,
	[OP_ATOMIC_WRITE] = IBV_ACCESS_REMOTE_WRITE,
};

/* A request that is next in sequence, while it executes. */
struct request {
	const struct packet_header *header;
	const void *payload;
	struct srq *srq; /* where its receive request comes from, or NULL */
	uint32_t pd;
	uint32_t psns;	     /* that it takes */
	struct reply *reply; /* for a READ or atomic */
};

/* UC answers nothing. It drops the rest of the message, and keeps its receive for the next. */
static COLD void drop_message(struct qp *qp, const struct packet_header *header, enum cause cause)
{
	qp->responder.is_mid_message = false;
	emit_packet(qp, EVENT_DROPPED, cause, *header, NULL);
}

/* These end a request that cannot be executed, and return false. */

static COLD bool refuse_request(struct qp *qp, const struct request *request, enum cause cause)
{
	if (qp->transport == TRANSPORT_UC)
		drop_message(qp, request->header, cause);
	else
		responder_fail(qp, FAULT_INVALID_REQUEST, cause, request->header);
	return false;
}

static COLD bool refuse_access(struct qp *qp, const struct request *request, enum cause cause)
{
	if (cause == CAUSE_PAGE_ABSENT)
		return false;
	if (qp->transport == TRANSPORT_UC && !responder_is_at_fault(cause))
		drop_message(qp, request->header, cause);
	else
		responder_fail_access(qp, cause, request->header);
	return false;
}

static COLD bool refuse_for_now(struct qp *qp, const struct packet_header *header, enum cause cause)
{
	if (qp->transport == TRANSPORT_UC) {
		drop_message(qp, header, cause);
		return false;
	}
	emit(qp, EVENT_RNR_NAK_SENT, cause);
	qp->responder.has_sent_nak = true;
	responder_owe_ack(qp, SYNDROME_KIND_RNR | qp->attr.min_rnr_timer);
	return false;
}

bool responder_find_receive(struct qp *qp, const struct packet_header *request, struct srq *srq)
{
	return !(unlikely(qp->nic->takes_faults) && trap_hides_receive(qp, request)) &&
	       take_receive(qp, srq);
}

static enum cause place(struct qp *qp, const struct request *request, struct mapping *mapping)
{
	if (unlikely(qp->nic->takes_faults))
		trap_arrival(qp, request->header, mapping);
	return dma_place(qp, mapping, request->payload);
}

enum cause responder_map_receive(struct qp *qp, uint32_t length, struct mapping *mapping)
{
	const struct responder *responder = &qp->responder;
	struct local_range range = {
		.sges = responder->receive->sges,
		.pd = responder->srq ? responder->srq->pd->id : qp->pd->id,
		.rights = IBV_ACCESS_LOCAL_WRITE,
		.offset = responder->received,
		.length = length,
	};

	if (unlikely(length > responder->receive->capacity - responder->received))
		return CAUSE_RECEIVE_TOO_SHORT;
	mapping_init(mapping, length);
	return dma_map_local(qp, &range, mapping);
}

static bool execute_send(struct qp *qp, const struct request *request)
{
	const struct packet_header *header = request->header;
	struct mapping mapping;

	if (unlikely(!responder_find_receive(qp, header, request->srq)))
		return refuse_for_now(qp, header, CAUSE_NO_RECEIVE);

	enum cause cause = responder_map_receive(qp, header->length, &mapping);

	if (likely(!cause))
		cause = place(qp, request, &mapping);
	if (unlikely(cause)) {
		responder_fail_receive(qp, cause, header);
		return false;
	}
	if (unlikely(header->flags & PACKET_INVALIDATE)) {
		cause = window_invalidate(qp, request->pd, header->invalidate_key);
		if (cause)
			return refuse_access(qp, request, cause);
	}
	return true;
}

static bool execute_write(struct qp *qp, const struct request *request)
{
	const struct packet_header *header = request->header;
	struct responder *responder = &qp->responder;
	struct mapping mapping;

	if (header->flags & PACKET_FIRST) {
		responder->address = header->address;
		responder->rkey = header->rkey;
		responder->total_length = header->total_length;
	}

	/* The key is looked up afresh for each burst, and must cover all that is still to come. */
	struct access access = {
		.key = responder->rkey,
		.pd = request->pd,
		.rights = IBV_ACCESS_REMOTE_WRITE,
		.address = responder->address + responder->received,
		.length = responder->total_length - responder->received,
	};

	if (unlikely(header->flags & PACKET_LAST ? header->length != access.length :
						   header->length >= access.length))
		return refuse_request(qp, request, CAUSE_WRITE_LENGTH);
	if ((header->flags & PACKET_IMMEDIATE) &&
	    unlikely(!responder_find_receive(qp, header, request->srq)))
		return refuse_for_now(qp, header, CAUSE_NO_RECEIVE);
	if (!access.length)
		return true;

	mapping_init(&mapping, header->length);

	enum cause cause = dma_map(qp, &access, &mapping);

	if (likely(!cause))
		cause = place(qp, request, &mapping);
	else if (cause == CAUSE_DEVICE_REGION)
		cause = device_region_write(qp, header, request->payload);
	return likely(!cause) || refuse_access(qp, request, cause);
}

static struct access remote_access(const struct request *request, uint32_t length)
{
	return (struct access){
		.key = request->header->rkey,
		.pd = request->pd,
		.rights = needed_rights[request->header->operation],
		.address = request->header->address,
		.length = length,
	};
}

/* Checks the whole range, and waits for the pages of the first @needed bytes. */
static enum cause check_access(struct qp *qp, const struct access *access, uint32_t needed)
{
	struct mapping mapping;

	mapping_init(&mapping, needed);

	enum cause cause = dma_map(qp, access, &mapping);

	return !cause && unlikely(mapping.fault.length) ? dma_pause(qp, &mapping, STALL_INBOUND) :
							  cause;
}

/* Memory is fetched when the response leaves. An empty READ needs no valid key. */
static OUT_OF_LINE bool execute_read(struct qp *qp, struct request *request)
{
	const struct nic_config *config = &qp->nic->config;
	struct access access = remote_access(request, request->header->total_length);
	uint32_t needed = config->page_faults_draw_rnr ? MIN(access.length, TURN_BYTES) : 0;

	if (unlikely(access.length > config->limits.max_message))
		return refuse_request(qp, request, CAUSE_MESSAGE_TOO_LONG);

	enum cause cause = access.length ? check_access(qp, &access, needed) : CAUSE_NONE;

	request->psns = psn_count(access.length, qp->mtu_shift);
	request->reply->address = access.address;
	request->reply->length = access.length;
	request->reply->went_direct = qp->responder.went_direct;
	request->reply->rkey = access.key;
	request->reply->pd = access.pd;
	if (unlikely(cause == CAUSE_DEVICE_REGION))
		cause = device_region_fetch(qp, request->header, NULL, request->reply);
	return likely(!cause) || refuse_access(qp, request, cause);
}

/* Earlier writes are globally visible once executed, so there is only the key to check. */
static OUT_OF_LINE bool execute_flush(struct qp *qp, const struct request *request)
{
	uint32_t type = request->header->flush_type;
	struct access access = remote_access(request, request->header->total_length);

	access.rights = (type & FLUSH_PLACEMENT_GLOBAL ? ACCESS_FLUSH_GLOBAL : 0) |
			(type & FLUSH_PLACEMENT_PERSISTENT ? ACCESS_FLUSH_PERSISTENT : 0);
	if (!access.rights)
		return refuse_request(qp, request, CAUSE_OPCODE_UNSUPPORTED);
	if (type & FLUSH_WHOLE_REGION) {
		const struct key_entry *key = key_entry_at(qp->nic->config.aperture, access.key);

		access.address = key ? key->iova : 0;
		access.length = 0;
	}

	enum cause cause = check_access(qp, &access, 0);

	return !cause || refuse_access(qp, request, cause);
}

static OUT_OF_LINE bool execute_atomic(struct qp *qp, const struct request *request)
{
	const struct packet_header *header = request->header;
	struct access access = remote_access(request, sizeof(uint64_t));
	struct mapping mapping;

	if (unlikely(access.address % sizeof(uint64_t)))
		return refuse_request(qp, request, CAUSE_ATOMIC_MISALIGNED);
	if (unlikely(header->operation == OP_ATOMIC_WRITE && header->length != sizeof(uint64_t)))
		return refuse_request(qp, request, CAUSE_ATOMIC_LENGTH);
	mapping_init(&mapping, sizeof(uint64_t));

	enum cause cause = dma_map(qp, &access, &mapping);

	if (unlikely(cause == CAUSE_DEVICE_REGION)) {
		cause = device_region_fetch(qp, header, request->payload, request->reply);
		return !cause || refuse_access(qp, request, cause);
	}
	if (unlikely(cause))
		return refuse_access(qp, request, cause);

	uint64_t *word = mapping.pieces[0].iov_base;

	/* An iova can be aligned where its memory is not. */
	if (unlikely((uintptr_t)word % sizeof(uint64_t)))
		return refuse_request(qp, request, CAUSE_ATOMIC_MISALIGNED);
	if (unlikely(qp->nic->takes_faults))
		trap_arrival(qp, header, &mapping);
	if (unlikely(mapping.fault.length))
		cause = dma_pause(qp, &mapping, STALL_INBOUND);
	else if (header->operation == OP_ATOMIC_WRITE)
		cause = dma_place(qp, &mapping, request->payload);
	else
		cause = qp->nic->config.ops.atomic(word, header, &request->reply->original);
	return likely(!cause) || refuse_access(qp, request, cause);
}

/* The checks that need no key, in the order of the specification. */
static enum cause check_request(struct qp *qp, struct request *request)
{
	const struct packet_header *header = request->header;
	const struct responder *responder = &qp->responder;
	uint32_t rights = needed_rights[header->operation];

	if (unlikely(header->flags & PACKET_FIRST ?
			     responder->is_mid_message :
			     !responder->is_mid_message ||
				     header->operation != responder->operation))
		return CAUSE_OPCODE_ORDER;
	if (unlikely(rights & ~qp->attr.qp_access_flags))
		return CAUSE_OPERATION_DISABLED;
	if (unlikely(!packet_fits_mtu(header, qp->mtu_shift)))
		return CAUSE_PACKET_LENGTH;

	if (qp->domain) {
		request->srq = xrc_domain_find(qp->domain, header->srq_number);
		if (!request->srq)
			return CAUSE_SRQ_UNKNOWN;
		request->pd = request->srq->pd->id;
	} else {
		request->srq = qp->srq;
		request->pd = qp->pd->id;
	}
	if (operation_draws_response(header->operation)) {
		request->reply = responder_claim_reply(qp);
		if (unlikely(!request->reply))
			return CAUSE_TOO_MANY_READS;
	}
	return CAUSE_NONE;
}

static bool execute(struct qp *qp, struct request *request)
{
	const struct packet_header *header = request->header;
	enum cause cause = check_request(qp, request);

	if (unlikely(cause))
		return refuse_request(qp, request, cause);
	if (header->flags & PACKET_FIRST) {
		qp->responder.received = 0;
		qp->responder.went_direct =
			header->flags & PACKET_REMAINDER ? header->went_direct : 0;
	}

	switch (header->operation) {
	case OP_SEND:
		return execute_send(qp, request);
	case OP_WRITE:
		return execute_write(qp, request);
	case OP_READ:
		return execute_read(qp, request);
	case OP_FLUSH:
		return execute_flush(qp, request);
	default:
		return execute_atomic(qp, request);
	}
}

static void finish(struct qp *qp, const struct request *request)
{
	const struct packet_header *header = request->header;
	struct responder *responder = &qp->responder;
	bool is_last = header->flags & PACKET_LAST;
	uint64_t sequence = responder_advance(qp, responder_sequence(qp), request->psns, is_last);

	responder->has_sent_nak = false;
	responder->is_mid_message = !is_last;
	responder->operation = header->operation;
	responder->received += header->length;

	if (request->reply) {
		request->reply->operation = header->operation;
		request->reply->first_psn = header->psn;
		request->reply->msn = sequence_msn(sequence);
		responder_owe_reply(qp, request->reply);
		return;
	}
	if (transport_is_reliable(qp->transport) &&
	    (header->flags & (PACKET_LAST | PACKET_ACK_REQUEST)))
		responder_acknowledge(qp, sequence);
	if (is_last && (header->operation == OP_SEND || (header->flags & PACKET_IMMEDIATE))) {
		receive_completion(qp, header, responder->received);
		complete_receive(qp, header->flags & PACKET_SOLICITED);
	}
}

/* After a gap, UC starts again with whichever message begins next. */
static bool resynchronise(struct qp *qp, const struct packet_header *header, int32_t ahead)
{
	bool is_first = header->flags & PACKET_FIRST;

	if (is_first ? qp->responder.is_mid_message : ahead != 0)
		drop_message(qp, header, CAUSE_OUT_OF_SEQUENCE);
	if (is_first && ahead)
		responder_set_sequence(qp, header->psn);
	return is_first || !ahead;
}

/* One NAK for each gap: each further one would cost the requester a retry. */
static COLD void answer_gap(struct qp *qp)
{
	if (qp->responder.has_sent_nak) {
		emit(qp, EVENT_DROPPED, CAUSE_OUT_OF_SEQUENCE);
		return;
	}
	emit(qp, EVENT_SEQUENCE_NAK_SENT, CAUSE_OUT_OF_SEQUENCE);
	qp->responder.has_sent_nak = true;
	responder_owe_ack(qp, SYNDROME_NAK_SEQUENCE);
}

/* A duplicate is never executed again, except that a READ fetches memory again. */
static COLD void answer_duplicate(struct qp *qp, const struct packet_header *header,
				  const void *payload)
{
	emit(qp, EVENT_DUPLICATE_REQUEST, CAUSE_NONE);
	if (header->operation == OP_WRITE)
		device_region_write_again(qp, header, payload);
	if (operation_draws_response(header->operation))
		responder_replay(qp, header);
	else if (!qp->responder.owes_ack)
		responder_owe_ack(qp, SYNDROME_ACK);
}

/* ConnectX's way with an absent page: the packets before it count, and the rest must come again. */
static COLD void answer_page_fault(struct qp *qp, const struct packet_header *header)
{
	if (!(qp->stalls & STALL_INBOUND) || !qp->nic->config.page_faults_draw_rnr ||
	    !transport_is_reliable(qp->transport))
		return;

	uint32_t packets = qp->placed >> qp->mtu_shift;
	struct packet_header placed = packet_slice(header, 0, packets << qp->mtu_shift);

	if (packets)
		finish(qp, &(struct request){ .header = &placed, .psns = packets });
	qp->stalls ^= STALL_INBOUND | STALL_NOT_READY;
	refuse_for_now(qp, header, CAUSE_PAGE_ABSENT);
}

void responder_receive(struct qp *qp, const struct packet_header *header, const void *payload)
{
	struct responder *responder = &qp->responder;
	int32_t ahead = psn_diff(header->psn, sequence_psn(responder_sequence(qp)));
	struct packet_header rest;

	if (unlikely(responder->fault)) {
		emit(qp, EVENT_DROPPED, CAUSE_QP_NOT_READY);
		return;
	}
	if (unlikely(header->incarnation != responder->peer_incarnation) &&
	    stale_refuses_request(qp, header))
		return;
	responder->peer_incarnation = header->incarnation;
	responder->is_predictable = false;

	if (qp->transport == TRANSPORT_UC) {
		if (!resynchronise(qp, header, ahead))
			return;
	} else if (unlikely(ahead > 0)) {
		answer_gap(qp);
		return;
	} else if (unlikely(ahead < 0)) {
		answer_duplicate(qp, header, payload);
		if ((uint32_t)-ahead >= packet_count(header))
			return;
		rest = packet_skip(header, -ahead, &payload);
		header = &rest;
	}
	if (unlikely(!responder->is_established))
		responder_establish(qp);

	struct request request = { .header = header,
				   .payload = payload,
				   .psns = packet_count(header) };

	if (unlikely(qp->stalls & STALL_NOT_READY)) {
		refuse_for_now(qp, header, CAUSE_PAGE_ABSENT);
		return;
	}
	if (unlikely(!execute(qp, &request))) {
		answer_page_fault(qp, header);
		return;
	}
	finish(qp, &request);
	responder->is_predictable = !responder->is_mid_message && !responder->receive &&
				    !responder->fault && !qp->domain && qp->state != IBV_QPS_ERR &&
				    !qp->nic->takes_faults;
}
