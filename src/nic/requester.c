/* The sending half of the requester. */
#include "nic/requester.h"

#include "nic/dma.h"
#include "nic/emit.h"
#include "nic/reliability.h"
#include "nic/stale.h"
#include "nic/trap.h"

#include <string.h>

static bool may_start(struct qp *qp, const struct send_wqe *wqe)
{
	unsigned responses_due = qp->requester.responses_due;

	if (unlikely(qp->state != IBV_QPS_RTS))
		return false;
	if (unlikely(qp->stalls & STALL_QUARANTINE) && stale_holds_back(qp, wqe))
		return false;
	/* A key must not change under an earlier request, which a retry may gather again. */
	if (unlikely(wqe->rule->is_local))
		return qp->sq.done == qp->sq.started;
	if (likely(!responses_due))
		return true;
	return !(wqe->flags & IBV_SEND_FENCE) &&
	       !(wqe_draws_response(wqe) && responses_due >= qp->attr.max_rd_atomic);
}

static COLD void run_local(struct qp *qp, struct send_wqe *wqe)
{
	struct window_bind bind;
	enum cause cause;

	if (wqe->rule->completion == IBV_WC_BIND_MW) {
		memcpy(&bind, wqe->sges, sizeof(bind));
		cause = window_bind(qp, &bind);
	} else {
		cause = window_invalidate(qp, qp->pd->id, wqe->header.invalidate_key);
	}
	if (cause)
		reliability_mark_failed(qp, wqe, cause);
}

void requester_start(struct qp *qp, struct send_wqe *wqe, uint32_t psns)
{
	wqe->first_psn = qp->requester.new_psn;
	wqe->opening_psn = qp->requester.new_psn;
	wqe->end_psn = qp->requester.new_psn + psns;
	qp->sq.started++;
}

static void start(struct qp *qp, struct send_wqe *wqe)
{
	if (unlikely(wqe->rule->is_local) && !wqe->failure)
		run_local(qp, wqe);
	wqe->header.psn = qp->requester.new_psn & PSN_MASK;
	qp->requester.responses_due += wqe_draws_response(wqe);
	requester_start(qp, wqe, wqe_psn_count(qp, wqe));
}

/* Makes a request's header into that of its remainder. */
static COLD void skip_sent_part(const struct qp *qp, const struct send_wqe *wqe,
				struct packet_header *header)
{
	uint32_t psn = qp->requester.next_psn, offset = wqe_offset(qp, wqe, psn);

	header->psn = psn & PSN_MASK;
	if (header->operation != OP_SEND) {
		header->address += offset;
		header->total_length -= offset;
	}
	if (wqe->opening_psn != wqe->first_psn && (int32_t)(psn - wqe->opening_psn) >= 0) {
		header->flags |= PACKET_REMAINDER;
		header->went_direct = wqe_offset(qp, wqe, wqe->opening_psn);
	}
	if (header->operation == OP_READ)
		return;
	header->length -= offset;
	if (psn != wqe->opening_psn)
		header->flags &= ~PACKET_FIRST;
}

/* Checks the keys of all the request's remaining data, and maps @wanted bytes of it. */
static enum cause map_data(struct qp *qp, const struct send_wqe *wqe, uint32_t wanted,
			   struct mapping *mapping)
{
	uint32_t offset = wqe_offset(qp, wqe, qp->requester.next_psn);
	struct local_range range = {
		.sges = wqe->sges,
		.pd = qp->pd->id,
		.rights = wqe->header.operation == OP_READ ? IBV_ACCESS_LOCAL_WRITE : 0,
		.offset = offset,
		.length = wqe->length - offset,
	};

	mapping_init(mapping, MIN(range.length, wanted));
	if (!(wqe->flags & IBV_SEND_INLINE))
		return dma_map_local(qp, &range, mapping);
	mapping_add(mapping, (uintptr_t)wqe->sges + offset, mapping->wanted);
	return CAUSE_NONE;
}

/* The bytes that the next burst may carry. */
static uint32_t burst_limit(const struct qp *qp, const struct send_wqe *wqe)
{
	const struct requester *requester = &qp->requester;
	uint32_t packets = qp->link.window - (requester->next_psn - requester->unacked_psn);
	int32_t before_opening = (int32_t)(wqe->opening_psn - requester->next_psn);

	/* To the responder, what follows the part that went direct is a message of its own. */
	if (unlikely(before_opening > 0))
		packets = MIN(packets, (uint32_t)before_opening);
	return MIN((uint64_t)packets << qp->mtu_shift, TURN_BYTES);
}

static void advance(struct qp *qp, const struct send_wqe *wqe, uint32_t psns)
{
	struct requester *requester = &qp->requester;

	requester->next_psn += psns;
	if ((int32_t)(requester->next_psn - requester->new_psn) > 0)
		requester->new_psn = requester->next_psn;
	if (requester->next_psn == wqe->end_psn)
		qp->sq.next++;
}

void requester_sent(struct qp *qp, const struct send_wqe *wqe, uint32_t psns)
{
	advance(qp, wqe, psns);
	if (transport_is_reliable(qp->transport))
		reliability_start_timer(qp);
	else
		reliability_acknowledge(qp, qp->requester.next_psn);
}

/*
 * Only a first attempt at a plain WRITE or READ goes direct, and only while no response is on its
 * way that the result could overtake. The target's aperture checks the rest. The link is asked in a
 * stream of READs too, since that is how it learns that the target keeps up.
 */
static bool may_go_direct(struct qp *qp, const struct send_wqe *wqe)
{
	const struct requester *requester = &qp->requester;
	enum operation operation = wqe->header.operation;

	return (operation == OP_READ || (operation == OP_WRITE && !wqe->rule->flags)) &&
	       qp->transport == TRANSPORT_RC && wqe->length && !qp->nic->is_watched &&
	       requester->next_psn == requester->new_psn &&
	       requester->next_psn == wqe->opening_psn &&
	       nic_op(qp->nic, prefers_direct)(qp->nic, qp) &&
	       requester->responses_due == (operation == OP_READ);
}

static OUT_OF_LINE bool go_direct(struct qp *qp, struct send_wqe *wqe, const struct burst *burst,
				  int32_t *budget)
{
	uint32_t bytes = qp->nic->config.ops.execute(qp->nic, qp, burst);
	uint32_t psn = qp->requester.next_psn, psns = psn_count(bytes, qp->mtu_shift);

	if (!bytes)
		return false;
	emit(qp, EVENT_DIRECT_COPY, CAUSE_NONE);
	*budget -= (int32_t)MAX(bytes, MIN_BURST_COST);
	wqe->opening_psn += psns;
	advance(qp, wqe, psns);
	if (wqe->header.operation == OP_READ) {
		count_received(qp->port, psns, bytes);
		reliability_acknowledge(qp, psn);
		reliability_take_response(qp, psns);
	} else {
		count_sent(qp->port, psns, bytes);
		reliability_start_timer(qp);
	}
	return true;
}

/* The local buffer of a READ is checked only when the response comes, unless it goes direct. */
static OUT_OF_LINE bool read_directly(struct qp *qp, struct send_wqe *wqe,
				      const struct burst *request, int32_t *budget)
{
	struct burst burst = *request;
	struct mapping mapping;

	burst.header.length = burst.header.total_length;
	return map_data(qp, wqe, TURN_BYTES, &mapping) == CAUSE_NONE && !mapping.fault.length &&
	       dma_attach(qp, &mapping, &burst, STALL_REQUESTS) == CAUSE_NONE &&
	       go_direct(qp, wqe, &burst, budget);
}

/* Each request of a READ that takes several counts against max_rd_atomic. */
static OUT_OF_LINE enum turn request_read(struct qp *qp, struct send_wqe *wqe, struct burst *burst,
					  int32_t *budget)
{
	struct requester *requester = &qp->requester;
	uint32_t psn = requester->next_psn, end = wqe_request_end(qp, wqe, psn);
	bool is_further =
		qp->link.read_packets && psn != wqe->first_psn && psn == requester->new_psn;

	if (is_further && requester->responses_due >= MAX(qp->attr.max_rd_atomic, 1))
		return TURN_IDLE;
	if (end != wqe->end_psn)
		burst->header.total_length = (end - psn) << qp->mtu_shift;
	if (transmit_burst(qp, burst, budget).status == TRANSFER_BLOCKED)
		return TURN_BLOCKED;
	requester->responses_due += is_further;
	requester_sent(qp, wqe, end - psn);
	return TURN_OVER;
}

/* Sends the request's next burst. TURN_OVER means only that there is no reason to stop. */
static enum turn send_burst(struct qp *qp, struct send_wqe *wqe, int32_t *budget)
{
	enum operation operation = wqe->header.operation;
	bool is_direct = may_go_direct(qp, wqe);
	struct mapping mapping;
	struct burst burst = { wqe->header, wqe_path(qp, wqe) };

	if (unlikely(qp->requester.next_psn != wqe->first_psn))
		skip_sent_part(qp, wqe, &burst.header);
	if (operation <= OP_WRITE || operation == OP_ATOMIC_WRITE) {
		enum cause cause = map_data(qp, wqe, burst_limit(qp, wqe), &mapping);

		if (unlikely(qp->nic->takes_faults) && !cause)
			trap_request(qp, wqe, &mapping);
		if (likely(!cause))
			cause = dma_attach(qp, &mapping, &burst, STALL_REQUESTS);
		if (unlikely(cause)) {
			if (cause != CAUSE_PAGE_ABSENT)
				reliability_fail(qp, wqe, cause);
			return TURN_IDLE;
		}
		if (is_direct && go_direct(qp, wqe, &burst, budget))
			return TURN_OVER;
	} else if (is_direct && read_directly(qp, wqe, &burst, budget)) {
		return TURN_OVER;
	} else if (operation == OP_READ) {
		return request_read(qp, wqe, &burst, budget);
	}

	struct transfer transfer = transmit_burst(qp, &burst, budget);

	if (likely(transfer.bytes || transfer.status == TRANSFER_DONE))
		requester_sent(qp, wqe, psn_count(transfer.bytes, qp->mtu_shift));
	if (unlikely(transfer.status == TRANSFER_FAILED)) {
		reliability_fail(qp, wqe, transfer.cause);
		return TURN_IDLE;
	}
	return transfer.status == TRANSFER_BLOCKED ? TURN_BLOCKED : TURN_OVER;
}

FLAT enum turn requester_transmit(struct qp *qp, int32_t *budget)
{
	struct requester *requester = &qp->requester;
	struct send_queue *sq = &qp->sq;

	if (unlikely(requester->awaits_rnr_timer || (qp->stalls & STALL_REQUESTS)))
		return TURN_IDLE;

	while (sq->next != sq->posted) {
		struct send_wqe *wqe = send_queue_at(sq, sq->next);

		if (*budget <= 0)
			return TURN_OVER;
		if (requester->next_psn - requester->unacked_psn >= qp->link.window)
			break;
		if (sq->next == sq->started) {
			if (!may_start(qp, wqe))
				break;
			start(qp, wqe);
		}
		if (unlikely(wqe->failure || wqe->rule->is_local)) {
			/* The oldest ends at once. Any other has failed, and waits. */
			if (sq->next != sq->done)
				break;
			reliability_acknowledge(qp, requester->unacked_psn);
			continue;
		}

		enum turn turn = send_burst(qp, wqe, budget);

		if (turn != TURN_OVER)
			return turn;
	}
	return TURN_IDLE;
}
