/* The receiving half of the requester: acknowledgements, READ responses and atomic results. */
#include "nic/dma.h"
#include "nic/emit.h"
#include "nic/reliability.h"
#include "nic/requester.h"
#include "nic/stale.h"
#include "nic/trap.h"

static COLD void take_nak(struct qp *qp, const struct packet_header *nak)
{
	enum cause cause;

	if ((nak->syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_RNR) {
		reliability_wait_for_receiver(qp, nak->syndrome & SYNDROME_VALUE_MASK);
		return;
	}
	switch (nak->syndrome) {
	case SYNDROME_NAK_SEQUENCE:
		reliability_recover(qp, EVENT_SEQUENCE_NAK_RECEIVED);
		return;
	case SYNDROME_NAK_INVALID:
		cause = CAUSE_PEER_INVALID_REQUEST;
		break;
	case SYNDROME_NAK_ACCESS:
		cause = CAUSE_PEER_ACCESS;
		break;
	case SYNDROME_NAK_OPERATION:
		cause = CAUSE_PEER_OPERATION;
		break;
	default:
		cause = CAUSE_BAD_RESPONSE;
	}
	reliability_fail_oldest(qp, cause, nak->cause < CAUSE_COUNT ? nak->cause : CAUSE_NONE);
}

/*
 * Responders differ on whether a resumed READ response starts with FIRST, so only its length is
 * checked: whole packets, and then exactly the rest.
 */
static bool response_fits(const struct qp *qp, const struct send_wqe *wqe,
			  const struct packet_header *response, uint32_t left)
{
	switch (wqe->rule->operation) {
	case OP_COMPARE_SWAP:
	case OP_FETCH_ADD:
		return response->operation == OP_ATOMIC_ACK;
	case OP_ATOMIC_WRITE:
	case OP_FLUSH:
		return response->operation == OP_READ_RESPONSE && !response->length;
	case OP_READ:
		return response->operation == OP_READ_RESPONSE &&
		       packet_fits_mtu(response, qp->mtu_shift) &&
		       (response->flags & PACKET_LAST ? response->length == left :
							response->length < left);
	default:
		return false;
	}
}

static FLAT void take_data(struct qp *qp, const struct packet_header *response, const void *payload)
{
	struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done);
	struct local_range range = {
		.sges = wqe->sges,
		.pd = qp->pd->id,
		.rights = IBV_ACCESS_LOCAL_WRITE,
		.offset = wqe_offset(qp, wqe, qp->requester.unacked_psn),
	};
	uint32_t psn = qp->requester.unacked_psn, end = wqe_request_end(qp, wqe, psn);
	uint32_t asked = end == wqe->end_psn ? wqe->length : wqe_offset(qp, wqe, end);
	uint32_t length = response->length;
	struct mapping mapping;

	if (unlikely(!response_fits(qp, wqe, response, asked - range.offset))) {
		reliability_fail_oldest(qp, CAUSE_BAD_RESPONSE, CAUSE_NONE);
		return;
	}
	if (response->operation == OP_ATOMIC_ACK) {
		payload = &response->original;
		length = sizeof(response->original);
	}
	range.length = length ? wqe->length - range.offset : 0;
	mapping_init(&mapping, length);

	enum cause cause = dma_map_local(qp, &range, &mapping);

	if (unlikely(qp->nic->takes_faults) && !cause)
		trap_response(qp, wqe, &mapping);
	if (likely(!cause))
		cause = dma_place(qp, &mapping, payload);
	if (likely(!cause)) {
		/* The last request of a READ ends with its completion. */
		qp->requester.responses_due -=
			end != wqe->end_psn && (response->flags & PACKET_LAST);
		reliability_take_response(qp, packet_count(response));
	} else if (cause != CAUSE_PAGE_ABSENT) {
		reliability_fail(qp, wqe, cause);
	}
}

void requester_receive(struct qp *qp, const struct packet_header *response, const void *payload)
{
	const struct requester *requester = &qp->requester;
	int32_t ahead = psn_diff(response->psn, requester->unacked_psn);
	struct packet_header rest;

	if (unlikely(ahead < 0) && (uint32_t)-ahead < packet_count(response)) {
		rest = packet_skip(response, -ahead, &payload);
		response = &rest;
		ahead = 0;
	}
	if (unlikely((uint32_t)ahead >= requester->new_psn - requester->unacked_psn ||
		     !requester_is_addressed(qp, response))) {
		emit(qp, EVENT_DROPPED, CAUSE_STALE_RESPONSE);
		stale_note_response(qp, response);
		return;
	}

	/* An ACK covers its own PSN. Any other response covers those before it. */
	bool is_ack = packet_is_ack(response);

	if (unlikely(!reliability_acknowledge(qp, requester->unacked_psn + ahead + is_ack)) ||
	    is_ack)
		return;
	if (response->operation == OP_ACK)
		take_nak(qp, response);
	else
		take_data(qp, response, payload);
}
