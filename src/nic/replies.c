/*
 * What the responder owes, in the order in which it must leave: replies to READs and atomics, then
 * one ACK or NAK that covers everything since.
 */
#include "nic/completion.h"
#include "nic/device_region.h"
#include "nic/emit.h"
#include "nic/responder.h"
#include "nic/trap.h"

#include <stdlib.h>

/* What each fault means. The event is for when no receive request is in use. */
static const struct fault_rule {
	uint8_t nak;
	enum ibv_wc_status receive_status;
	enum ibv_event_type event;
} fault_rules[] = {
	[FAULT_INVALID_REQUEST] = { SYNDROME_NAK_INVALID, IBV_WC_REM_INV_REQ_ERR,
				    IBV_EVENT_QP_REQ_ERR },
	[FAULT_TOO_LONG] = { SYNDROME_NAK_INVALID, IBV_WC_LOC_LEN_ERR, IBV_EVENT_QP_REQ_ERR },
	[FAULT_ACCESS] = { SYNDROME_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR },
	[FAULT_RECEIVE_BUFFER] = { SYNDROME_NAK_OPERATION, IBV_WC_LOC_PROT_ERR,
				   IBV_EVENT_QP_FATAL },
	[FAULT_HOST_MEMORY] = { SYNDROME_NAK_OPERATION, IBV_WC_LOC_QP_OP_ERR, IBV_EVENT_QP_FATAL },
};

static COLD void apply_fault(struct qp *qp)
{
	const struct responder *responder = &qp->responder;
	struct failure failure = {
		.status = responder->fault->receive_status,
		.cause = responder->fault_cause,
		.access = &responder->fault_access,
	};

	if (responder->receive) {
		fail_receive(qp, &failure);
	} else {
		report_qp_failure(qp, &failure);
		qp->owner->async_event(qp->owner, responder->fault->event);
	}
	qp_enter_error(qp);
}

COLD void responder_fail(struct qp *qp, enum fault_class fault, enum cause cause,
			 const struct packet_header *request)
{
	struct responder *responder = &qp->responder;

	responder->is_predictable = false;
	responder->fault = &fault_rules[fault];
	responder->fault_cause = cause;
	responder->fault_request = *request;
	responder->fault_access = qp->nic->failed_access;
	responder->fault_access.landed = responder->went_direct + responder->received + qp->placed;
	if (transport_is_reliable(qp->transport)) {
		responder_update_gate(qp);
		responder_update_busy(qp);
		schedule(qp);
	} else {
		apply_fault(qp);
	}
}

COLD void responder_fail_receive(struct qp *qp, enum cause cause,
				 const struct packet_header *request)
{
	if (cause == CAUSE_RECEIVE_TOO_SHORT)
		responder_fail(qp, FAULT_TOO_LONG, cause, request);
	else if (cause == CAUSE_MEMORY_FAILED)
		responder_fail(qp, FAULT_HOST_MEMORY, cause, request);
	else if (cause != CAUSE_PAGE_ABSENT)
		responder_fail(qp, FAULT_RECEIVE_BUFFER, cause, request);
}

COLD void responder_fail_access(struct qp *qp, enum cause cause,
				const struct packet_header *request)
{
	responder_fail(qp, responder_is_at_fault(cause) ? FAULT_HOST_MEMORY : FAULT_ACCESS, cause,
		       request);
}

/* The resources from the oldest, which is the next to be overwritten. */
static struct reply *reply_by_age(const struct qp *qp, unsigned age)
{
	unsigned index = qp->responder.next_reply + age, count = qp->attr.max_dest_rd_atomic;

	return &qp->responder.replies[index < count ? index : index - count];
}

static void set_owed(struct responder *responder, struct reply *reply, bool is_owed)
{
	responder->replies_owed += is_owed - reply->is_owed;
	reply->is_owed = is_owed;
}

static void clear(struct reply *reply)
{
	if (unlikely(reply->saved))
		free(reply->saved);
	*reply = (struct reply){ 0 };
}

struct reply *responder_claim_reply(struct qp *qp)
{
	if (!qp->attr.max_dest_rd_atomic)
		return NULL;

	struct reply *oldest = reply_by_age(qp, 0);

	if (oldest->is_owed && !oldest->was_sent)
		return NULL;
	/* If it is owed again, that is for a late duplicate: the requester has moved on. */
	set_owed(&qp->responder, oldest, false);
	clear(oldest);
	return oldest;
}

/* At once if it can be, so that a READ does not see the WRITEs behind it. */
OUT_OF_LINE void responder_owe_reply(struct qp *qp, struct reply *reply)
{
	struct responder *responder = &qp->responder;
	int32_t budget = TURN_BYTES;

	responder->next_reply = reply_by_age(qp, 1) - responder->replies;
	responder->owes_ack = false;
	set_owed(responder, reply, true);
	if (responder->replies_owed > 1 || responder_transmit(qp, &budget) == TURN_OVER)
		schedule(qp);
	arbiter_charge(&qp->nic->ready, &qp->turn, TURN_BYTES - budget);
}

static struct burst response(const struct qp *qp, enum operation operation, uint32_t psn,
			     uint32_t msn)
{
	return (struct burst){
		.header = {
			.operation = operation,
			.flags = PACKET_ONLY,
			.transport = qp->transport,
			.syndrome = SYNDROME_ACK,
			.incarnation = qp->responder.peer_incarnation,
			.mtu_shift = qp->mtu_shift,
			.dest_qpn = qp->attr.dest_qp_num,
			.psn = psn & PSN_MASK,
			.msn = msn,
		},
		.path = &qp->path,
	};
}

/* False if the link has no room. */
static bool send_nak(struct qp *qp, uint8_t syndrome, enum cause cause, uint32_t psn)
{
	struct burst burst = response(qp, OP_ACK, psn, sequence_msn(responder_sequence(qp)));
	int32_t unmetered = TURN_BYTES;

	burst.header.syndrome = syndrome;
	burst.header.cause = cause;
	return transmit_burst(qp, &burst, &unmetered).status != TRANSFER_BLOCKED;
}

/* From the newest: an old resource may have the same PSN, from an earlier round of them. */
static struct reply *find_reply(const struct qp *qp, const struct packet_header *duplicate)
{
	for (unsigned age = qp->attr.max_dest_rd_atomic; age--;) {
		struct reply *reply = reply_by_age(qp, age);
		uint32_t packet = psn_diff(duplicate->psn, reply->first_psn);

		if (reply->operation == duplicate->operation &&
		    packet < psn_count(reply->length, qp->mtu_shift))
			return reply;
	}
	return NULL;
}

void responder_replay(struct qp *qp, const struct packet_header *duplicate)
{
	struct reply *reply = find_reply(qp, duplicate);
	uint32_t offset =
		reply ? (uint32_t)psn_diff(duplicate->psn, reply->first_psn) << qp->mtu_shift : 0;

	/* A READ may ask again for its tail, and for nothing else. */
	if (reply && reply->operation == OP_READ &&
	    (duplicate->rkey != reply->rkey || duplicate->address != reply->address + offset ||
	     duplicate->total_length != reply->length - offset))
		return;

	enum cause cause = device_region_fetch_again(qp, duplicate, reply);

	/* This NAK leaves our QP as it is. A requester that has had its answer ignores it. */
	if (cause) {
		send_nak(qp, SYNDROME_NAK_OPERATION, cause, duplicate->psn);
	} else if (reply) {
		reply->opening_offset = offset;
		reply->offset = offset;
		set_owed(&qp->responder, reply, true);
	}
	schedule(qp);
}

void responder_forget_replies(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	for (unsigned i = 0; i < qp->attr.max_dest_rd_atomic; i++)
		clear(&responder->replies[i]);
	responder->next_reply = 0;
	responder->replies_owed = 0;
}

/* The NAK takes the place of the response that failed, and nothing after it is answered. */
static COLD void fail_reply(struct qp *qp, const struct reply *reply, enum cause cause)
{
	struct packet_header request = { .operation = reply->operation,
					 .psn = reply_psn(qp, reply) };

	responder_fail_access(qp, cause, &request);
	qp->responder.fault_access.landed = reply->went_direct + reply->offset;
	responder_forget_replies(qp);
}

static enum cause attach_read_data(struct qp *qp, const struct reply *reply,
				   struct mapping *mapping, struct burst *burst)
{
	struct access access = {
		.key = reply->rkey,
		.pd = reply->pd,
		.rights = IBV_ACCESS_REMOTE_READ,
		.address = reply->address + reply->offset,
		.length = reply->length - reply->offset,
	};

	burst->header.length = access.length;
	if (reply->offset != reply->opening_offset)
		burst->header.flags = PACKET_LAST;
	mapping_init(mapping, MIN(access.length, TURN_BYTES));
	if (unlikely(reply->saved)) {
		mapping_add(mapping, (uintptr_t)reply->saved + reply->offset, mapping->wanted);
		return dma_attach(qp, mapping, burst, STALL_REPLIES);
	}

	enum cause cause = dma_map(qp, &access, mapping);

	if (unlikely(qp->nic->takes_faults) && !cause)
		trap_reply(qp, reply, mapping);
	return cause ? cause : dma_attach(qp, mapping, burst, STALL_REPLIES);
}

/* Sends the reply's next burst. TURN_OVER means only that there is no reason to stop. */
static enum turn send_reply(struct qp *qp, struct reply *reply, int32_t *budget)
{
	struct burst burst = response(qp, OP_READ_RESPONSE, reply_psn(qp, reply), reply->msn);
	enum cause cause = CAUSE_NONE;
	struct mapping mapping;

	if (reply->length) {
		cause = attach_read_data(qp, reply, &mapping, &burst);
	} else if (reply->operation == OP_COMPARE_SWAP || reply->operation == OP_FETCH_ADD) {
		burst.header.operation = OP_ATOMIC_ACK;
		burst.header.original = reply->original;
	}
	if (unlikely(cause == CAUSE_PAGE_ABSENT))
		return TURN_IDLE;

	if (likely(!cause)) {
		struct transfer transfer = transmit_burst(qp, &burst, budget);

		reply->offset += transfer.bytes;
		if (transfer.status == TRANSFER_BLOCKED)
			return TURN_BLOCKED;
		if (transfer.status == TRANSFER_FAILED)
			cause = transfer.cause;
	}
	if (unlikely(cause) && reply->was_sent) {
		/* A late duplicate must not fail a QP whose program has rightly moved on. */
		emit(qp, EVENT_DROPPED, cause);
		set_owed(&qp->responder, reply, false);
	} else if (unlikely(cause)) {
		fail_reply(qp, reply, cause);
	} else if (reply->offset == reply->length) {
		reply->was_sent = true;
		set_owed(&qp->responder, reply, false);
	}
	return TURN_OVER;
}

static FLAT enum turn send_replies(struct qp *qp, int32_t *budget)
{
	if (qp->stalls & STALL_REPLIES)
		return TURN_IDLE;
	for (unsigned age = 0; qp->responder.replies_owed; age++) {
		struct reply *reply = reply_by_age(qp, age);

		while (reply->is_owed) {
			if (*budget <= 0)
				return TURN_OVER;

			enum turn turn = send_reply(qp, reply, budget);

			if (turn != TURN_OVER)
				return turn;
		}
	}
	return TURN_IDLE;
}

/* An ACK names the newest PSN that was executed, and a NAK the one that was not. */
static bool send_ack(struct qp *qp, uint8_t syndrome, uint64_t sequence)
{
	uint32_t psn = sequence_psn(sequence) - (syndrome == SYNDROME_ACK);
	struct burst burst = response(qp, OP_ACK, psn, sequence_msn(sequence));
	int32_t unmetered = TURN_BYTES;

	burst.header.syndrome = syndrome;
	return transmit_burst(qp, &burst, &unmetered).status != TRANSFER_BLOCKED;
}

static COLD bool send_fatal_nak(struct qp *qp)
{
	const struct responder *responder = &qp->responder;

	emit(qp, EVENT_REFUSING, responder->fault_cause);
	if (!send_nak(qp, responder->fault->nak, responder->fault_cause,
		      responder->fault_request.psn))
		return false;
	qp->responder.owes_ack = false;
	apply_fault(qp);
	return true;
}

static OUT_OF_LINE bool send_owed_ack(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	if (responder->fault)
		return send_fatal_nak(qp);
	responder->owes_ack = !send_ack(qp, responder->syndrome, responder_sequence(qp));
	return !responder->owes_ack;
}

COLD void responder_owe_ack(struct qp *qp, uint8_t syndrome)
{
	qp->responder.owes_ack = true;
	qp->responder.syndrome = syndrome;
	responder_update_busy(qp);
	schedule(qp);
}

void responder_acknowledge(struct qp *qp, uint64_t sequence)
{
	if (unlikely(qp->responder.owes_ack || qp->responder.replies_owed) ||
	    unlikely(!send_ack(qp, SYNDROME_ACK, sequence)))
		responder_owe_ack(qp, SYNDROME_ACK);
}

OUT_OF_LINE enum turn responder_transmit(struct qp *qp, int32_t *budget)
{
	const struct responder *responder = &qp->responder;
	enum turn turn = responder->replies_owed ? send_replies(qp, budget) : TURN_IDLE;

	if (!responder->replies_owed && responder_owes(responder))
		turn = send_owed_ack(qp) ? TURN_IDLE : TURN_BLOCKED;
	responder_update_busy(qp);
	return turn;
}

void responder_stop(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	/* Requests that were executed must not end in a timeout at their sender. */
	responder->fault = NULL;
	responder->is_predictable = false;
	if (responder->owes_ack && !responder->replies_owed)
		send_owed_ack(qp);
	responder->owes_ack = false;
	responder_forget_replies(qp);
	free(responder->collected);
	responder->collected = NULL;
}
