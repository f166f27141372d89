/* Bursts become packets, and wait for company where that costs nobody any time. */
#include "host/engine.h"
#include "host/udp/peer.h"
#include "nic/emit.h"

#include <string.h>

/* Within a long message, so that the window opens before it has drained. */
#define PACKETS_PER_ACK_REQUEST 16
/* The room for frames that data leaves to acknowledgements. */
#define FRAMES_FOR_ACKS 8

/* A program may poll until its CQ is empty before it answers, but it does not take long. */
#define POLLS_BEFORE_ANSWER 4
#define TIME_TO_ANSWER (10 * MICROSECOND)
/* After so many requests between two polls, the next is taken to be the first of as many. */
#define REQUESTS_OF_A_STREAM 8

/* False if there is no room. */
static bool stage(struct udp_peer *peer, const struct packet_header *header,
		  const struct burst *burst, uint32_t offset, enum cause *cause)
{
	struct udp_link *link = peer->link;
	bool is_ack = header->operation == OP_ACK, is_frame = peer->congestion.is_repaired;
	struct packet_marks marks = { .pkey = DEFAULT_PKEY, .becn = is_ack && link->is_crowded };
	size_t header_size = packet_headers_size(header);
	size_t size = header_size + header->length + packet_padding(header->length);

	if (is_frame && !replay_has_room(&peer->replay->replay, is_ack ? 1 : FRAMES_FOR_ACKS)) {
		if (!is_ack)
			return false;
		is_frame = false;
	}

	size_t tag_size = is_frame ? REPLAY_TAG_SIZE : 0;
	uint8_t *packet = batch_reserve(peer, size + tag_size);

	if (unlikely(!packet))
		return false;
	packet_encode(header, &marks, packet);
	if (header->length) {
		memset(packet + size - sizeof(uint32_t), 0, sizeof(uint32_t));
		*cause = dma_gather(link->nic, burst, offset, packet + header_size, header->length);
		if (unlikely(*cause))
			return false;
	}
	if (is_frame)
		replay_send(&peer->replay->replay, packet, size);
	else if (link->offers_replay && peer->own_block)
		packet[REPLAY_FLAGS_BYTE] |= REPLAY_OFFER;
	if (!header->length && link->offers_sorting)
		packet[SORTING_FLAGS_BYTE] |= SORTING_OFFER;
	batch_commit(peer, size + tag_size);
	return true;
}

void udp_send_ack(struct udp_peer *peer, const struct packet_header *ack)
{
	enum cause unused;

	stage(peer, ack, NULL, 0, &unused);
	peer->link->is_urgent = true;
}

static void stage_held_acks(struct udp_link *link)
{
	bool is_late = link->ack_polls && host_now() - link->last_ack > TIME_TO_ANSWER;

	for (unsigned i = 0; i < link->ack_count; i++) {
		const struct held_ack *held = &link->workspace->acks[i];
		struct qp *qp = held->qp;
		struct udp_peer *peer = peer_of(qp);

		peer->converses &= peer->batch && !is_late;
		qp->link.held_ack = 0;
		udp_send_ack(peer, &(struct packet_header){ .operation = OP_ACK,
							    .flags = PACKET_ONLY,
							    .transport = qp->transport,
							    .syndrome = SYNDROME_ACK,
							    .dest_qpn = qp->attr.dest_qp_num,
							    .psn = held->psn,
							    .msn = held->msn });
	}
	link->ack_count = 0;
	link->ack_polls = 0;
}

OUT_OF_LINE void udp_flush(struct udp_link *link)
{
	bool has_acks = link->ack_count;

	if (!link->has_output)
		return;
	stage_held_acks(link);
	if (link->framing_peer)
		repair_report(link);
	for (unsigned i = 0; i < BATCHES; i++) {
		struct udp_batch *batch = &link->workspace->batches[i];

		if (batch->peer && !batch->is_stuck)
			batch_send(batch);
	}
	link->has_output = false;
	link->is_urgent = false;
	link->has_corked = false;
	if (has_acks)
		link->last_ack = host_now();
}

void udp_flush_for_poll(struct udp_link *link)
{
	if (!link->ack_count || link->is_urgent || link->has_corked || !link->may_hold ||
	    link->ack_polls == POLLS_BEFORE_ANSWER)
		udp_flush(link);
	else if (!link->ack_polls++)
		link->last_ack = host_now();
}

void udp_push(struct udp_link *link)
{
	if (link->is_urgent || !link->may_hold)
		udp_flush(link);
}

/* A later ACK for the QP takes the place of this one. */
static void hold_ack(struct udp_peer *peer, struct qp *qp, const struct packet_header *ack)
{
	struct udp_link *link = peer->link;

	if (!qp->link.held_ack) {
		if (link->ack_count == HELD_UDP_ACKS)
			udp_flush(link);
		qp->link.held_ack = ++link->ack_count;
	}
	link->workspace->acks[qp->link.held_ack - 1] = (struct held_ack){ qp, ack->psn, ack->msn };
	link->has_output = true;
	link->is_urgent |= !peer->converses;
	peer->acked_in_poll = link->polls;
}

static bool is_answer(const struct udp_peer *peer)
{
	const struct udp_link *link = peer->link;
	uint32_t polls = link->polls - peer->acked_in_poll;

	return !polls ||
	       (polls <= POLLS_BEFORE_ANSWER && host_now() - link->last_ack < TIME_TO_ANSWER);
}

/* A request waits for others if the program has reason to poll soon: it has more in flight. */
static void consider_corking(struct udp_peer *peer, const struct qp *qp,
			     const struct packet_header *header)
{
	struct udp_link *link = peer->link;

	if (operation_is_response(header->operation)) {
		link->is_urgent = true;
		return;
	}

	bool is_first = link->sent_in_poll != link->polls;
	bool is_alone = qp->requester.next_psn == qp->requester.unacked_psn;

	link->has_written = is_alone && header->operation == OP_WRITE;
	if (link->requests_in_poll < REQUESTS_OF_A_STREAM)
		link->is_urgent |= transport_is_reliable(header->transport) ? is_alone : is_first;
	link->requests_in_poll = is_first ? 1 : link->requests_in_poll + 1;
	link->sent_in_poll = link->polls;
	link->has_corked = true;
	link->is_owed_a_poll |= !transport_is_reliable(header->transport);
	peer->converses = peer->converses || is_answer(peer);
}

/* Stages the burst's first @packets, and returns how many there was room for. */
static uint32_t stage_packets(struct udp_peer *peer, const struct burst *burst, uint32_t packets,
			      struct transfer *transfer)
{
	struct packet_header copy, *whole = &copy;

	header_copy(&copy, &burst->header, HEADER_WORDS);

	bool asks = transport_is_reliable(whole->transport) && whole->operation <= OP_WRITE;
	uint32_t mtu = whole->mtu_shift ? 1U << whole->mtu_shift : LARGEST_MTU;
	enum cause cause = CAUSE_NONE;

	for (uint32_t i = 0; i < packets; i++) {
		struct packet_header header = packet_slice(
			whole, transfer->bytes, MIN(whole->length - transfer->bytes, mtu));

		if (asks && (i + 1 == packets || (i + 1) % PACKETS_PER_ACK_REQUEST == 0))
			header.flags |= PACKET_ACK_REQUEST;
		if (unlikely(!stage(peer, &header, burst, transfer->bytes, &cause))) {
			transfer->cause = cause;
			return i;
		}
		transfer->bytes += header.length;
	}
	return packets;
}

static struct transfer send_burst(struct udp_peer *peer, struct qp *qp, const struct burst *burst)
{
	const struct packet_header *header = &burst->header;
	uint32_t admitted = header->operation == OP_ACK ? 1 : congestion_admit(qp, header);
	struct transfer transfer = { .status = TRANSFER_BLOCKED };
	uint32_t staged = stage_packets(peer, burst, admitted, &transfer);

	if (likely(staged)) {
		consider_corking(peer, qp, header);
		congestion_charge(qp, header, staged);
	}
	if (likely(staged == packet_count(header))) {
		transfer.status = TRANSFER_DONE;
	} else if (transfer.cause) {
		transfer.status = TRANSFER_FAILED;
	} else if (staged < admitted) {
		nic_wait(qp, &peer->waiters);
	} else {
		congestion_wait(qp, admitted);
		udp_peer_wake_by(peer, peer->congestion.resume_at);
	}
	/* Nothing is going to join what is corked. */
	peer->link->is_urgent |= transfer.status != TRANSFER_DONE;
	return transfer;
}

/* A batch has one traffic class. What the socket has no room for goes with the new one. */
static COLD void change_traffic_class(struct udp_peer *peer, uint8_t traffic_class)
{
	if (peer->batch)
		batch_send(peer->batch);
	peer->traffic_class = traffic_class;
}

/* NULL if there is no way. */
static struct udp_peer *find_peer(struct udp_link *link, struct qp *qp, const struct burst *burst)
{
	const struct path *path = burst->path;

	if (burst->header.transport != TRANSPORT_UD && likely(peer_of(qp)))
		return peer_of(qp);
	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_RESET)
		return NULL;
	return udp_peer_bind(link, qp, &path->source, &path->destination, burst->header.dest_qpn);
}

/* The burst is lost, unless the trunk may have a socket for it. */
static COLD struct transfer do_without_peer(struct udp_link *link, struct qp *qp,
					    const struct packet_header *header)
{
	if (!link->is_branch || !is_ready(qp))
		return (struct transfer){ .status = TRANSFER_DONE, .bytes = header->length };
	branches_rejoin(link->host);
	nic_wait(qp, &link->host->link.stranded);
	return (struct transfer){ .status = TRANSFER_BLOCKED };
}

FLAT struct transfer udp_transmit(struct udp_link *link, struct qp *qp, const struct burst *burst)
{
	const struct packet_header *header = &burst->header;
	const struct path *path = burst->path;
	struct udp_peer *peer = find_peer(link, qp, burst);

	if (unlikely(!peer))
		return do_without_peer(link, qp, header);
	if (unlikely(peer->traffic_class != (path->traffic_class & ~ECN_MASK)))
		change_traffic_class(peer, path->traffic_class & ~ECN_MASK);
	if (header->operation == OP_ACK && header->syndrome == SYNDROME_ACK) {
		hold_ack(peer, qp, header);
		return (struct transfer){ .status = TRANSFER_DONE };
	}
	/* Any other response acknowledges what came before it, and must not overtake that. */
	if (unlikely(qp->link.held_ack) && operation_is_response(header->operation))
		stage_held_acks(link);
	return send_burst(peer, qp, burst);
}

COLD void udp_send_cnp(struct qp *qp, struct udp_peer *peer, uint32_t dest_qpn)
{
	uint8_t cnp[CNP_SIZE];

	packet_encode_cnp(dest_qpn, DEFAULT_PKEY, cnp);
	batch_add(peer, cnp, sizeof(cnp));
	tap_record_cnp(qp->nic, &peer->flow.source, &peer->flow.destination, dest_qpn);
	emit(qp, EVENT_CNP_SENT, CAUSE_NONE);
}

/* As from no block, so that it is never a frame, and no window holds it. */
void udp_multicast(struct udp_link *link, const struct burst *burst)
{
	struct path path = *burst->path;

	path.traffic_class &= ~ECN_MASK;
	udp_send_packet(link, 0,
			&(struct burst){ burst->header, &path, burst->pieces, burst->piece_count },
			false);
}

static bool is_full(const struct udp_peer *peer)
{
	return (peer->batch && peer->batch->is_stuck) ||
	       (peer->congestion.is_repaired &&
		!replay_has_room(&peer->replay->replay, FRAMES_FOR_ACKS));
}

bool udp_admit(struct udp_link *link, struct qp *qp, struct burst *packet)
{
	struct packet_header *header = &packet->header;
	struct udp_peer *peer = find_peer(link, qp, packet);

	if (!peer || header->operation == OP_ACK)
		return true;
	if (is_full(peer)) {
		nic_wait(qp, &peer->waiters);
		return false;
	}
	if (!congestion_admit(qp, header)) {
		congestion_wait(qp, 0);
		udp_peer_wake_by(peer, peer->congestion.resume_at);
		return false;
	}
	congestion_charge(qp, header, 1);
	if (transport_is_reliable(header->transport) && header->operation <= OP_WRITE &&
	    (peer->congestion.in_flight >= peer->congestion.window ||
	     !list_is_empty(&peer->congestion.waiters) || qp->link.window == 1 ||
	     (header->psn - qp->attr.sq_psn + 1) % PACKETS_PER_ACK_REQUEST == 0))
		header->flags |= PACKET_ACK_REQUEST;
	return true;
}

bool udp_send_packet(struct udp_link *link, uint32_t qpn, const struct burst *packet,
		     bool is_corrupt)
{
	const struct path *path = packet->path;
	struct udp_peer *peer =
		udp_peer_get(link, &path->source, &path->destination, qpn, packet->header.dest_qpn);
	enum cause cause = CAUSE_NONE;

	if (!peer)
		return true;
	if (peer->traffic_class != path->traffic_class)
		change_traffic_class(peer, path->traffic_class);
	if (!stage(peer, &packet->header, packet, 0, &cause))
		return false;
	if (is_corrupt)
		peer->batch->bytes[peer->batch->size - 1] ^= UINT8_MAX;
	link->is_urgent = true;
	return true;
}
