#include "nic/ingress.h"

#include "nic/emit.h"
#include "nic/express.h"
#include "nic/multicast.h"
#include "nic/page_table.h"
#include "nic/requester.h"
#include "nic/responder.h"

#include <stdlib.h>
#include <string.h>

/*
 * A QP that waits for a page steps aside, so that it does not hold up the others on its link: what
 * arrives for it is copied and parked, up to this much.
 */
#define PARKING_LIMIT (64U << 20)

struct parked_burst {
	struct list link;
	struct packet_header header;
	struct path path;
	char payload[];
};

static size_t parked_size(const struct packet_header *header)
{
	return sizeof(struct parked_burst) + header->length;
}

static COLD bool park(struct qp *qp, const struct packet_header *header, const void *payload,
		      const struct path *path)
{
	struct parked_burst *parked =
		qp->parked_bytes < PARKING_LIMIT ? malloc(parked_size(header)) : NULL;

	if (!parked) {
		/* Whatever comes next starts from its first byte. */
		if (list_is_empty(&qp->parked))
			qp->placed = 0;
		return false;
	}
	parked->header = *header;
	if (qp->transport == TRANSPORT_UD)
		parked->path = *path;
	if (header->length)
		memcpy(parked->payload, payload, header->length);
	list_append(&qp->parked, &parked->link);
	qp->parked_bytes += parked_size(header);
	responder_update_busy(qp);
	return true;
}

static struct parked_burst *unpark(struct qp *qp)
{
	struct parked_burst *parked =
		container_of(list_pop(&qp->parked), struct parked_burst, link);

	qp->parked_bytes -= parked_size(&parked->header);
	return parked;
}

void ingress_discard_parked(struct qp *qp)
{
	while (!list_is_empty(&qp->parked))
		free(unpark(qp));
	qp->placed = 0;
}

/* False if the burst has paused at an absent page. */
static bool dispatch(struct qp *qp, const struct packet_header *header, const void *payload,
		     const struct path *path)
{
	if (operation_is_response(header->operation))
		requester_receive(qp, header, payload);
	else if (qp->transport == TRANSPORT_UD)
		datagram_receive(qp, header, payload, path);
	else
		responder_receive(qp, header, payload);
	if (unlikely(qp->stalls & STALL_INBOUND))
		return false;
	qp->placed = 0;
	return true;
}

static FLAT bool deliver(struct qp *qp, const struct packet_header *header, const void *payload,
			 const struct path *path)
{
	if (unlikely(qp->nic->is_watched))
		emit_burst(EVENT_BURST_RECEIVED, qp, header, header->length);
	if (unlikely(qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)) {
		emit_packet(qp, EVENT_DROPPED, CAUSE_QP_NOT_READY, *header, NULL);
		return true;
	}
	if (unlikely(header->transport != qp->transport ||
		     (qp->type == IBV_QPT_XRC_SEND && !operation_is_response(header->operation)))) {
		emit_packet(qp, EVENT_DROPPED, CAUSE_WRONG_TRANSPORT, *header, NULL);
		return true;
	}
	if ((unlikely(qp->stalls & STALL_INBOUND) ||
	     unlikely(!dispatch(qp, header, payload, path))) &&
	    !park(qp, header, payload, path))
		return false;
	count_received(qp->port, packet_count(header), header->length);
	return true;
}

static COLD void deliver_without_qp(struct nic *nic, struct packet_header header,
				    const void *payload, const struct path *path)
{
	const struct multicast_group *group = NULL;

	if (header.dest_qpn == QPN_MULTICAST && header.transport == TRANSPORT_UD)
		group = multicast_find(nic, &path->destination);
	if (!group) {
		emit_event(nic, nic->config.ports,
			   &(struct event){ EVENT_DROPPED, CAUSE_QP_UNKNOWN, .header = &header });
		return;
	}
	for (unsigned i = 0; i < group->count; i++)
		deliver(group->members[i], &header, payload, path);
}

bool nic_receive(struct nic *nic, const struct packet_header *header, const void *payload,
		 const struct path *path)
{
	struct qp *qp = nic->recent_qp;

	/* The search is four loads in a row, while a guess need not wait for the header. */
	if (unlikely(!qp || qp->qpn != header->dest_qpn)) {
		qp = qp_find(nic, header->dest_qpn);
		if (unlikely(!qp)) {
			deliver_without_qp(nic, *header, payload, path);
			return true;
		}
		if (unlikely(nic_at(&qp->nic) != nic) && !nic->config.ops.claim_stray(nic))
			return false;
		nic->recent_qp = qp;
	}
	if (header->operation == OP_ACK && header->syndrome == SYNDROME_ACK &&
	    express_take_ack(qp, header))
		return true;
	if (likely(express_receive(qp, header, payload, path)))
		return true;

	/* A copy, so that a caller's header can stay in registers on the way here. */
	struct packet_header copy = *header;

	return deliver(qp, &copy, payload, path);
}

/* The first response that is due from before @covered. */
static bool misses_response(const struct qp *qp, uint32_t covered, uint32_t *psn)
{
	*psn = qp->requester.unacked_psn;
	for (uint32_t i = qp->sq.done; i != qp->sq.started && psn_diff(covered, *psn) > 0; i++) {
		const struct send_wqe *wqe = send_queue_at(&qp->sq, i);

		if (wqe_draws_response(wqe))
			return true;
		*psn = wqe->end_psn;
	}
	return false;
}

bool qp_misses_packet(const struct qp *qp, const struct packet_header *header, uint32_t *psn)
{
	if (qp->transport == TRANSPORT_UD || unlikely(qp->stalls || qp->nic->takes_faults))
		return false;
	if (!operation_is_response(header->operation)) {
		*psn = sequence_psn(responder_sequence(qp));
		return psn_diff(header->psn, *psn) > 0 && !qp->responder.has_sent_nak;
	}
	return qp->requester.responses_due &&
	       misses_response(qp, header->psn + packet_is_ack(header), psn);
}

static void resume_inbound(struct qp *qp)
{
	while (!list_is_empty(&qp->parked)) {
		/* Off the list while it runs: an error empties that. */
		struct parked_burst *parked = unpark(qp);

		if (!dispatch(qp, &parked->header, parked->payload, &parked->path)) {
			list_append(qp->parked.next, &parked->link);
			qp->parked_bytes += parked_size(&parked->header);
			break;
		}
		free(parked);
	}
	responder_update_busy(qp);
}

void qp_resume(struct qp *qp, enum stall stall)
{
	if (stall == STALL_INBOUND)
		qp->stalls &= ~STALL_NOT_READY;
	if (!(qp->stalls & stall))
		return;
	qp->stalls &= ~stall;
	emit_activity(qp->nic, EVENT_RESUMED, .qp = qp);
	if (stall == STALL_INBOUND)
		resume_inbound(qp);
	else
		schedule(qp);
}

/* Pages that could not be resolved count as present too: the copy fails on them, and says so. */
void nic_pages_resolved(struct nic *nic, const struct page_fault *fault)
{
	const struct key_entry *key = key_entry_at(nic->config.aperture, fault->lkey);
	struct qp *qp = qp_find(nic, fault->qpn);

	if (key && key->kind == KEY_SPECIAL && key->lkey == fault->lkey && key->region->pages)
		page_table_add(key->region->pages, fault->address, fault->length, fault->for_write);
	if (qp)
		qp_resume(qp, fault->stall);
}
