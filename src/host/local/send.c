/* The sending end of a channel. */
#include "host/local/peer.h"

#include "host/branch.h"
#include "host/guard.h"
#include "host/system.h"
#include "nic/emit.h"

#include <string.h>

/* The other half of the slots is for ACKs, so a process can answer while its own data waits. */
#define DATA_SLOTS (CHANNEL_SLOTS / 2)

#define SHORTEST_RUN 4
#define LONGEST_IN_RUN 8192 /* bytes */
#define LONG_RUN 16
#define FETCH_AHEAD 12

/* Datagrams wait for room too, but not for ever: their QP has other destinations. */
#define STUCK_AFTER (200 * MILLISECOND)

static void look_at_consumer(struct outbound *out)
{
	/* Acquire: it has finished reading what we are about to overwrite. */
	out->slots_consumed =
		atomic_load_explicit(&out->channel->slots_consumed, memory_order_acquire);

	uint64_t consumed =
		atomic_load_explicit(&out->channel->data_consumed, memory_order_acquire);

	if (consumed != out->data_consumed)
		span_note_progress(out);
	out->data_consumed = consumed;
}

/* Where the next payload starts. */
static uint64_t data_start(const struct outbound *out, uint32_t length)
{
	uint64_t start = round_up(out->data, CACHE_LINE);

	return start % CHANNEL_DATA_SIZE + length > out->reach ?
		       round_up(start, CHANNEL_DATA_SIZE) :
		       start;
}

static bool slot_fits(const struct outbound *out, uint32_t slot_limit)
{
	return out->slots - out->slots_consumed < slot_limit;
}

static bool data_fits(const struct outbound *out, uint32_t length)
{
	return length <= SLOT_INLINE_SIZE ||
	       data_start(out, length) + length - out->data_consumed <= CHANNEL_DATA_SIZE;
}

static OUT_OF_LINE bool find_room(struct outbound *out, uint32_t slot_limit, uint32_t length)
{
	look_at_consumer(out);
	if (!slot_fits(out, slot_limit))
		return false;
	return data_fits(out, length) || (span_reach_further(out) && data_fits(out, length));
}

static bool has_room(struct outbound *out, uint32_t slot_limit, uint32_t length)
{
	return likely(slot_fits(out, slot_limit) && data_fits(out, length)) ||
	       find_room(out, slot_limit, length);
}

static void publish(struct outbound *out)
{
	atomic_store_explicit(&out->next.slot->stamp, out->pending_ack << 1 | out->next.lap_bit,
			      memory_order_release);
	out->next = cursor_at(out->channel, ++out->slots);
	out->pending_ack = 0;
}

/* Where to put a payload. @tail is the end of its slot's header. */
static void *payload_room(const struct outbound *out, uint32_t length, header_word tail[2])
{
	if (length <= SLOT_INLINE_SIZE)
		return tail;
	tail[1] = data_start(out, length);
	return data_at(out->channel, tail[1]);
}

/*
 * The receiver may be spinning on the slot, and takes its line back whenever it can. So the payload
 * is fetched first, and the slot written in one go.
 */
static void write_slot(struct outbound *out, const struct packet_header *header, uint32_t length,
		       const header_word tail[2], bool is_in_run)
{
	struct slot *slot = out->next.slot;

	header_copy(&slot->header, header, HEADER_WORD(swap_add));
	slot->header.swap_add = tail[0];
	slot->header.compare = tail[1];
	if (is_in_run)
		slot->header.flags = header->flags | SLOT_IN_RUN;
	if (length > SLOT_INLINE_SIZE)
		out->data = tail[1] + length;
	publish(out);
	if (is_in_run)
		atomic_store_explicit(&out->channel->run_end, out->slots, memory_order_release);
}

static OUT_OF_LINE void send_bytes(struct outbound *out, uint8_t kind, const void *bytes,
				   uint32_t length)
{
	header_word tail[2] = { 0 }, header[HEADER_WORDS] = {
		[HEADER_WORD(operation)] = HEADER_BITS(operation, kind),
		[HEADER_WORD(length)] = HEADER_BITS(length, length),
	};

	memcpy(payload_room(out, length, tail), bytes, length);
	write_slot(out, (struct packet_header *)header, length, tail, false);
}

/* The receiver keeps the last path, so a run of datagrams sends it once. */
static bool send_path(struct outbound *out, const struct path *path)
{
	if (likely(path_equals(&out->path, path)))
		return true;
	if (!has_room(out, DATA_SLOTS, sizeof(*path)))
		return false;
	out->path = *path;
	send_bytes(out, SLOT_PATH, path, sizeof(*path));
	return true;
}

/* Sent, or lost as on a network. */
static struct transfer done(const struct burst *burst)
{
	return (struct transfer){ .status = TRANSFER_DONE, .bytes = burst->header.length };
}

static void note_congestion(struct local_link *link, struct peer *peer)
{
	if (list_is_linked(&peer->congested_link))
		return;
	list_append(&link->congested, &peer->congested_link);
	peer->out.channel->wants_room = true;
}

static COLD struct transfer wait_for_room(struct local_link *link, struct peer *peer, struct qp *qp,
					  uint32_t bytes)
{
	note_congestion(link, peer);
	nic_wait(qp, &peer->out.waiters);
	return (struct transfer){ .status = TRANSFER_BLOCKED, .bytes = bytes };
}

/* Whether the channel has been full, and its receiver has taken nothing, for a long time. */
static COLD bool is_stuck(struct outbound *out)
{
	uint64_t now = host_now();

	if (!out->full_since || out->slots_when_full != out->slots_consumed) {
		out->full_since = now;
		out->slots_when_full = out->slots_consumed;
	}
	return now - out->full_since > STUCK_AFTER;
}

void peer_wake_waiters(struct local_link *link, struct peer *peer)
{
	list_remove(&peer->congested_link);
	peer->out.channel->wants_room = false;
	nic_wake(link->nic, &peer->out.waiters);
}

OUT_OF_LINE bool peer_relieve(struct local_link *link, struct peer *peer)
{
	struct outbound *out = &peer->out;

	/* Not for the first free slot: each waiter that finds no room costs as much as a send. */
	look_at_consumer(out);
	if (!slot_fits(out, DATA_SLOTS - DATA_SLOTS / 8) ||
	    out->slots_consumed < out->switch_mark ||
	    !data_fits(out, MIN(2 * CHUNK_SIZE, out->reach / 2)))
		return false;
	peer_wake_waiters(link, peer);
	return true;
}

/* After a pause to wait for completions, a long run is likely to go on. */
static OUT_OF_LINE void resume_run(struct outbound *out)
{
	out->run = out->run >= LONG_RUN ? SHORTEST_RUN : 0;
	for (unsigned i = 0; out->run && i < FETCH_AHEAD; i++)
		prefetch_to_write(channel_slot(out->channel, out->slots + i));
}

/*
 * A run of small messages goes fastest if the two ends keep apart, each with many cache lines on
 * their way. So we fetch ahead, and tell the receiver not to follow at our heels.
 */
static bool extend_run(const struct local_link *link, struct outbound *out)
{
	if (out->run_polls != link->idle_polls) {
		out->run_polls = link->idle_polls;
		if (out->run)
			resume_run(out);
	}
	if (++out->run <= SHORTEST_RUN)
		return false;
	prefetch_to_write(channel_slot(out->channel, out->slots + FETCH_AHEAD));
	return true;
}

static OUT_OF_LINE enum cause gather_bulk(struct outbound *out, const struct burst *burst,
					  uint32_t offset, void *to, uint32_t length)
{
	static enum cause (*const copies[])(void *, const void *, size_t) = {
		[WAY_STRING] = guard_copy_string,
		[WAY_VECTOR] = guard_copy_vector,
		[WAY_STREAMING] = guard_copy_streaming,
	};
	enum cause cause =
		dma_gather_with(copies[habit_begin(&out->filling)], burst, offset, to, length);

	habit_end(&out->filling, length, ARRAY_SIZE(copies));
	return cause;
}

static enum cause send_slot(struct local_link *link, struct outbound *out,
			    const struct burst *burst, const struct packet_header *header,
			    uint32_t offset)
{
	header_word tail[] = { header->swap_add, header->compare };
	uint32_t length = header->length;
	void *to = payload_room(out, length, tail);
	enum cause cause = CAUSE_NONE;

	if (length >= BULK_COPY_MIN)
		cause = gather_bulk(out, burst, offset, to, length);
	else if (length)
		cause = dma_gather(link->nic, burst, offset, to, length);
	if (likely(!cause))
		write_slot(out, header, length, tail,
			   length < LONGEST_IN_RUN && extend_run(link, out));
	return cause;
}

static OUT_OF_LINE struct transfer send_chunks(struct local_link *link, struct peer *peer,
					       struct qp *qp, const struct burst *burst)
{
	for (uint32_t sent = 0, length; sent < burst->header.length; sent += length) {
		length = MIN(burst->header.length - sent, CHUNK_SIZE);
		if (!has_room(&peer->out, DATA_SLOTS, length))
			return wait_for_room(link, peer, qp, sent);

		struct packet_header header = packet_slice(&burst->header, sent, length);
		enum cause cause = send_slot(link, &peer->out, burst, &header, sent);

		peer_notify(link, peer, ERRAND_SENT);
		if (cause)
			return (struct transfer){ TRANSFER_FAILED, cause, sent };
	}
	return done(burst);
}

static struct transfer send_burst(struct local_link *link, struct peer *peer, struct qp *qp,
				  const struct burst *burst)
{
	if (unlikely(burst->header.length > CHUNK_SIZE))
		return send_chunks(link, peer, qp, burst);
	if (unlikely(!has_room(&peer->out, DATA_SLOTS, burst->header.length)))
		return wait_for_room(link, peer, qp, 0);

	enum cause cause = send_slot(link, &peer->out, burst, &burst->header, 0);

	peer_notify(link, peer, ERRAND_SENT);
	return likely(!cause) ? done(burst) : (struct transfer){ TRANSFER_FAILED, cause, 0 };
}

OUT_OF_LINE void peer_write_gathered_acks(struct outbound *out)
{
	struct gathered_acks *gathered = &out->gathered;
	struct slot *slot = gathered->place.slot;

	slot->words[0] = HEADER_BITS(operation, SLOT_ACKS);
	for (unsigned i = 1; i <= ACKS_PER_SLOT; i++)
		slot->words[i] = i < gathered->count ? gathered->acks[i] : 0;
	atomic_store_explicit(&slot->stamp, gathered->acks[0] << 1 | gathered->place.lap_bit,
			      memory_order_release);
	gathered->count = 0;
}

/* Makes way for an ACK to another QP. Only within a batch, whose end writes what is left. */
static bool gather_pending_ack(struct outbound *out)
{
	struct gathered_acks *gathered = &out->gathered;

	/* It must not overtake a slot that has been written since. */
	if (gathered->count == ARRAY_SIZE(gathered->acks) ||
	    (gathered->count && gathered->end != out->slots))
		peer_write_gathered_acks(out);
	if (!gathered->count) {
		if (!has_room(out, CHANNEL_SLOTS, 0))
			return false;
		gathered->place = out->next;
		out->next = cursor_at(out->channel, ++out->slots);
		gathered->end = out->slots;
		prefetch_to_write(gathered->place.slot);
	}
	gathered->acks[gathered->count++] = out->pending_ack;
	return true;
}

/* Most ACKs need no slot. */
static bool post_ack(struct local_link *link, struct peer *peer, const struct qp *qp, uint64_t ack)
{
	struct outbound *out = &peer->out;

	if (unlikely(qp->transport != TRANSPORT_RC || !may_merge_acks(peer)))
		return false;
	if (unlikely(out->pending_ack && !acks_are_for_one_qp(ack, out->pending_ack)) &&
	    !(peer->in.is_in_run && gather_pending_ack(out)))
		return false;
	out->pending_ack = ack;
	if (!peer->in.is_in_run) {
		peer_publish_ack(peer);
		peer_notify(link, peer, ERRAND_SENT);
	}
	return true;
}

bool local_pass_ack(struct local_link *link, struct qp *qp, uint32_t psn)
{
	uint32_t qpn = qp->attr.dest_qp_num;
	struct peer *peer = ready_rail(link, qp, qpn);

	return likely(peer) &&
	       post_ack(link, peer, qp, ack_pack(qpn, qp->responder.peer_incarnation, psn));
}

static struct transfer send_ack(struct local_link *link, struct peer *peer, struct qp *qp,
				const struct packet_header *header)
{
	struct outbound *out = &peer->out;

	if (header->syndrome == SYNDROME_ACK &&
	    post_ack(link, peer, qp, ack_pack(header->dest_qpn, header->incarnation, header->psn)))
		return (struct transfer){ .status = TRANSFER_DONE };
	if (!has_room(out, CHANNEL_SLOTS, 0))
		return wait_for_room(link, peer, qp, 0);
	out->next.slot->header = *header;
	publish(out);
	peer_notify(link, peer, ERRAND_SENT);
	return (struct transfer){ .status = TRANSFER_DONE };
}

static bool has_room_for_datagram(struct outbound *out, const struct burst *burst)
{
	return send_path(out, burst->path) && has_room(out, DATA_SLOTS, burst->header.length);
}

static bool wants_multicast(const struct peer *peer)
{
	return peer->out.channel && (!peer->home || peer->home->wants_multicast);
}

static COLD struct transfer wait_for_trunk(struct local_link *link, struct qp *qp)
{
	nic_wait(qp, &link->stranded);
	return (struct transfer){ .status = TRANSFER_BLOCKED };
}

static COLD struct transfer send_multicast(struct local_link *link, struct qp *qp,
					   const struct burst *burst)
{
	if (!branches_rejoin(link->host))
		return wait_for_trunk(link, qp);
	peer_meet_multicast_members(link);
	list_for_each(node, &link->peers) {
		struct peer *peer = container_of(node, struct peer, link);

		if (wants_multicast(peer) && !has_room_for_datagram(&peer->out, burst) &&
		    !is_stuck(&peer->out))
			return wait_for_room(link, peer, qp, 0);
	}
	list_for_each(node, &link->peers) {
		struct peer *peer = container_of(node, struct peer, link);

		if (!wants_multicast(peer) || !has_room_for_datagram(&peer->out, burst))
			continue;

		struct transfer transfer = send_burst(link, peer, qp, burst);

		if (transfer.status == TRANSFER_FAILED)
			return transfer;
	}
	return done(burst);
}

static void follow_request(struct local_link *link, struct peer *peer, struct qp *qp,
			   const struct packet_header *header)
{
	qp->link.mark = peer->out.slots;
	if (likely(header->operation == OP_SEND) || !transport_is_reliable(header->transport))
		return;
	if (header->operation == OP_WRITE && header->transport == TRANSPORT_RC)
		patience_consider(link, peer, qp, CHANNEL_PATIENCE);
	if (packet_is_one_sided(header) && peer->home && peer->home->attention == ATTENTION_FICKLE)
		peer_add_errand(link, peer, ERRAND_SENT | ERRAND_URGENT);
}

/* Where no rail is ready. NULL if the burst is lost or has to wait, as *@instead says. */
static COLD struct peer *find_rail(struct local_link *link, struct qp *qp,
				   const struct burst *burst, struct transfer *instead)
{
	const struct packet_header *header = &burst->header;

	*instead = done(burst);
	if (!branches_rejoin(link->host)) {
		*instead = wait_for_trunk(link, qp);
		return NULL;
	}

	struct peer *peer = burst->path->is_local ? peer_route(link, header->dest_qpn) : NULL;
	struct peer *awaited = peer ? rail_awaited(peer) : NULL;

	if (!peer)
		emit_packet(qp, EVENT_UNROUTABLE, CAUSE_NONE, *header, burst->path);
	else if (!awaited)
		return rail_open(link, peer, qp, header->dest_qpn);
	else if (header->operation == OP_ACK) /* whatever overtakes it says as much */
		return last_rail(peer, qp);
	else if (header->transport != TRANSPORT_UD || !is_stuck(&awaited->out))
		*instead = wait_for_room(link, awaited, qp, 0);
	return NULL;
}

static struct peer *choose_rail(struct local_link *link, struct qp *qp, const struct burst *burst,
				struct transfer *instead)
{
	struct peer *peer =
		burst->path->is_local ? ready_rail(link, qp, burst->header.dest_qpn) : NULL;

	return likely(peer) ? peer : find_rail(link, qp, burst, instead);
}

struct transfer local_transmit(struct local_link *link, struct qp *qp, const struct burst *burst)
{
	const struct packet_header *header = &burst->header;

	if (header->operation == OP_SEND && unlikely(header->dest_qpn == QPN_MULTICAST) &&
	    burst->path->is_multicast)
		return send_multicast(link, qp, burst);

	struct transfer instead;
	struct peer *peer = choose_rail(link, qp, burst, &instead);

	if (unlikely(!peer))
		return instead;
	if (header->operation == OP_ACK)
		return send_ack(link, peer, qp, header);
	if (header->transport == TRANSPORT_UD) {
		if (unlikely(!has_room_for_datagram(&peer->out, burst)))
			return is_stuck(&peer->out) ? done(burst) :
						      wait_for_room(link, peer, qp, 0);
	} else if (unlikely(!list_is_empty(&peer->out.waiters))) {
		return wait_for_room(link, peer, qp, 0);
	}

	struct transfer transfer = send_burst(link, peer, qp, burst);

	if (!operation_is_response(header->operation) &&
	    (transfer.bytes || transfer.status == TRANSFER_DONE))
		follow_request(link, peer, qp, header);
	return transfer;
}

static OUT_OF_LINE enum cause copy_bulk(struct outbound *out, void *to, const void *from,
					uint32_t length)
{
	struct burst burst = { .pieces = &(struct iovec){ (void *)from, length },
			       .piece_count = 1 };

	return gather_bulk(out, &burst, 0, to, length);
}

bool local_pass_packet(struct local_link *link, struct qp *qp, struct lone_packet packet)
{
	struct peer *peer = ready_rail(link, qp, packet.header->dest_qpn);
	uint32_t length = packet.length;

	if (unlikely(!peer))
		return false;

	struct outbound *out = &peer->out;
	header_word tail[] = { packet.header->swap_add, 0 };

	if (unlikely(!list_is_empty(&out->waiters) || !has_room(out, DATA_SLOTS, length) ||
		     (packet.transport == TRANSPORT_UD && !path_equals(&out->path, packet.path))))
		return false;

	void *to = payload_room(out, length, tail);

	if (unlikely(likely(length < BULK_COPY_MIN) ? guard_copy(to, packet.payload, length) :
						      copy_bulk(out, to, packet.payload, length)))
		return false;
	write_slot(out, packet.header, length, tail, extend_run(link, out));
	peer_notify(link, peer, ERRAND_SENT);
	qp->link.mark = out->slots;
	if (packet.operation != OP_SEND)
		follow_request(link, peer, qp, packet.header);
	return true;
}

static bool has_room_for_packet(struct outbound *out, const struct burst *packet)
{
	if (packet->header.transport == TRANSPORT_UD)
		return has_room_for_datagram(out, packet);
	return has_room(out, packet->header.operation == OP_ACK ? CHANNEL_SLOTS : DATA_SLOTS,
			packet->header.length);
}

bool local_admit(struct local_link *link, struct qp *qp, const struct burst *packet)
{
	struct transfer instead;
	struct peer *peer = choose_rail(link, qp, packet, &instead);

	if (!peer)
		return instead.status == TRANSFER_DONE;
	if (has_room_for_packet(&peer->out, packet) ||
	    (qp->transport == TRANSPORT_UD && is_stuck(&peer->out)))
		return true;
	wait_for_room(link, peer, qp, 0);
	return false;
}

static bool send_packet(struct local_link *link, struct peer *peer, const struct burst *packet,
			uint8_t marks)
{
	struct packet_header header = packet->header;

	if (!has_room_for_packet(&peer->out, packet))
		return false;
	header.operation |= marks;
	send_slot(link, &peer->out, packet, &header, 0);
	peer_add_errand(link, peer, ERRAND_SENT);
	return true;
}

bool local_send_packet(struct local_link *link, struct qp *qp, const struct burst *packet,
		       uint8_t marks)
{
	if (packet->path->is_multicast) {
		peer_meet_multicast_members(link);
		list_for_each(node, &link->peers) {
			if (wants_multicast(container_of(node, struct peer, link)))
				send_packet(link, container_of(node, struct peer, link), packet,
					    marks);
		}
		return true;
	}

	struct peer *peer = peer_route(link, packet->header.dest_qpn);

	if (peer && qp)
		peer = last_rail(peer, qp);
	if (peer && !send_packet(link, peer, packet, marks))
		return false;
	if (peer && qp && !operation_is_response(packet->header.operation))
		qp->link.mark = peer->out.slots;
	return true;
}

bool local_peer_is_lossy(const struct local_link *link, const struct qp *qp)
{
	const struct peer *peer = known_route(link, qp->attr.dest_qp_num);

	return qp->path.is_local && peer && peer->home && peer->home->is_lossy;
}

bool peer_send_bytes(struct local_link *link, struct peer *peer, uint8_t kind, const void *bytes,
		     uint32_t length)
{
	if (!has_room(&peer->out, kind == SLOT_SERVICE ? CHANNEL_SLOTS : DATA_SLOTS, length))
		return false;
	send_bytes(&peer->out, kind, bytes, length);
	peer_add_errand(link, peer, ERRAND_SENT | ERRAND_URGENT);
	return true;
}

int local_send_message(struct local_link *link, uint32_t member, const void *message, size_t length,
		       const struct path *path)
{
	struct peer *peer = peer_route(link, member);

	if (!peer)
		return EHOSTUNREACH;
	if (!send_path(&peer->out, path))
		return EAGAIN;
	return peer_send_bytes(link, peer, SLOT_SERVICE, message, length) ? 0 : EAGAIN;
}

int local_send_parcel(struct local_link *link, uint32_t qpn, const void *bytes, size_t size)
{
	return peer_send_bytes(link, peer_route(link, qpn), SLOT_PARCEL, bytes, size) ? 0 : EAGAIN;
}

/* A mark past the end is from a channel to an earlier owner of the number. */
static bool is_unsettled(const struct qp *qp, uint64_t settled, uint64_t end)
{
	return qp->link.mark > settled && qp->link.mark <= end;
}

bool local_is_in_transit(struct local_link *link, struct qp *qp)
{
	struct peer *peer = qp->path.is_local ? known_route(link, qp->attr.dest_qp_num) : NULL;

	if (!peer)
		return false;
	peer = last_rail(peer, qp);
	if (peer->home && aperture_is_busy(home_aperture(peer->home), qp->attr.dest_qp_num))
		return true;
	/* It has changed lanes since, so the rail can only be settled between two splits. */
	if (!(peer->lane_bit & link->lanes)) {
		branches_rejoin(link->host);
		return is_unsettled(qp, peer->out.settled_at_split, peer->out.slots_at_split);
	}
	if (is_unsettled(qp, peer->out.slots_settled, peer->out.slots))
		return true;
	/* It may have finished since local_settle(). The next one takes whatever it answered. */
	if (qp->link.excused_mark == qp->link.mark || !peer_has_news(peer))
		return false;
	qp->link.excused_mark = qp->link.mark;
	return true;
}
