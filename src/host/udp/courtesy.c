/*
 * Answers that keep a requester from failing over what is no fault of its own. Hardware sends an
 * ACK within a microsecond, over a network that loses next to none; we may lose the last one, and
 * be gone or waiting for a page when the request comes again.
 */
#include "host/tap/tap.h"
#include "host/udp/peer.h"
#include "nic/emit.h"
#include "nic/responder.h"

#define GHOST_LIFETIME (8 * SECOND)
/* Long enough for a peer's first probe; and after loss, for two of the usual timeouts. */
#define CALM_LINGER (10 * MILLISECOND)
#define LOSSY_LINGER (150 * MILLISECOND)

#define LONGEST_QUIET_STALL (100 * MILLISECOND)
#define STALL_RNR_TIMER 26 /* 81.92 ms, which the ACK cuts short */

void ghost_remember(struct udp_link *link, const struct qp *qp)
{
	uint64_t sequence = responder_sequence(qp);

	if (!transport_is_reliable(qp->transport) || !qp->responder.is_established)
		return;
	link->workspace->ghosts[qp->qpn % GHOSTS] = (struct ghost){
		.source = qp->path.source,
		.destination = qp->path.destination,
		.until = host_now() + GHOST_LIFETIME,
		.qpn = qp->qpn,
		.dest_qpn = qp->attr.dest_qp_num,
		.expected_psn = sequence_psn(sequence),
		.msn = sequence_msn(sequence),
	};
	link->workspace->has_new_ghosts = true;
}

void ghosts_hand_over(struct udp_link *from, struct udp_link *to)
{
	for (unsigned i = 0; from->workspace->has_new_ghosts && i < GHOSTS; i++) {
		if (from->workspace->ghosts[i].until > to->workspace->ghosts[i].until)
			to->workspace->ghosts[i] = from->workspace->ghosts[i];
	}
	from->workspace->has_new_ghosts = false;
}

static void answer(struct udp_peer *peer, const struct packet_header *request,
		   struct packet_header ack)
{
	ack.operation = OP_ACK;
	ack.flags = PACKET_ONLY;
	ack.transport = request->transport;
	if (peer->link->nic->is_watched)
		tap_send_answer(peer->link->nic, peer->port, request->dest_qpn, &peer->flow.source,
				&peer->flow.destination, &ack);
	else
		udp_send_ack(peer, &ack);
	peer->link->last_ack = host_now();
}

COLD bool ghost_answer(struct udp_link *link, const struct udp_origin *origin,
		       const struct packet_header *request)
{
	const struct ghost *ghost = &link->workspace->ghosts[request->dest_qpn % GHOSTS];

	if (ghost->qpn != request->dest_qpn || host_now() > ghost->until ||
	    !transport_is_reliable(request->transport) || request->operation > OP_WRITE ||
	    psn_diff(request->psn, ghost->expected_psn) >= 0 ||
	    !gid_equal(&origin->source, &ghost->destination))
		return false;

	struct udp_peer *peer = udp_peer_get(link, &ghost->source, &ghost->destination, ghost->qpn,
					     ghost->dest_qpn);

	if (!peer)
		return false;
	emit_event(link->nic, peer->port, &(struct event){ .kind = EVENT_DUPLICATE_REQUEST });
	answer(peer, request,
	       (struct packet_header){ .syndrome = SYNDROME_ACK,
				       .dest_qpn = ghost->dest_qpn,
				       .psn = psn_add(ghost->expected_psn, PSN_MASK),
				       .msn = ghost->msn });
	return true;
}

static bool has_seen_loss(const struct nic *nic)
{
	static const enum event_kind signs[] = {
		EVENT_DUPLICATE_REQUEST, EVENT_SEQUENCE_NAK_SENT, EVENT_SEQUENCE_NAK_RECEIVED,
		EVENT_RESPONSE_LOST,	 EVENT_TIMEOUT,		  EVENT_PROBE,
	};

	for (unsigned port = 0; port < nic->config.port_count; port++) {
		for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
			if (nic->config.ports[port].counters.events[signs[i]])
				return true;
		}
	}
	return false;
}

uint64_t udp_linger_until(const struct udp_link *link, uint64_t start)
{
	if (!link->owner)
		return 0;

	uint64_t quiet = has_seen_loss(link->nic) ? LOSSY_LINGER : CALM_LINGER;

	for (unsigned i = 0; i < BATCHES; i++) {
		if (link->workspace->batches[i].peer)
			return start + LOSSY_LINGER;
	}
	return link->last_ack ? MIN(link->last_ack, start + quiet) + quiet : 0;
}

/* Whether @request is the oldest that the QP has taken and cannot answer yet. */
static bool is_held_up(const struct qp *qp, const struct packet_header *request)
{
	int32_t ahead = psn_diff(request->psn, sequence_psn(responder_sequence(qp)));

	if (qp->stalls & STALL_REPLIES)
		return ahead < 0 && request->operation == OP_READ;
	return (qp->stalls & STALL_INBOUND) && !ahead && !qp->responder.replies_owed;
}

/* The requester's own timeout is unknown, and most likely the same as ours. */
static uint64_t quiet_stall(const struct qp *qp)
{
	return qp->attr.timeout ? MIN(UINT64_C(4096) << qp->attr.timeout, LONGEST_QUIET_STALL) :
				  LONGEST_QUIET_STALL;
}

/* Not at once: a requester may have no RNR retries, and most pages come within a millisecond. */
COLD bool stall_answer(struct qp *qp, const struct packet_header *request)
{
	uint64_t now = host_now();

	if (!transport_is_reliable(qp->transport) || operation_is_response(request->operation) ||
	    !is_held_up(qp, request))
		return false;
	if (!qp->link.stalled_since)
		qp->link.stalled_since = now;
	if (now - qp->link.stalled_since < quiet_stall(qp))
		return false;
	emit(qp, EVENT_RNR_NAK_SENT, CAUSE_PAGE_ABSENT);
	answer(peer_of(qp), request,
	       (struct packet_header){ .syndrome = SYNDROME_KIND_RNR | STALL_RNR_TIMER,
				       .dest_qpn = qp->attr.dest_qp_num,
				       .psn = request->psn,
				       .msn = sequence_msn(responder_sequence(qp)) });
	return true;
}
