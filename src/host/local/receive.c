/* The receiving end of a channel. */
#include "host/local/peer.h"
#include "host/tap/tap.h"
#include "nic/express.h"

#include <string.h>

/* A batch ends early enough that the program gets to post receives again before they run out. */
#define BATCH_SLOTS 32
#define BATCH_BYTES (512U << 10)

/* Having caught up with a run, the receiver lets the sender get ahead for these nanoseconds. */
#define REST UINT64_C(200)
#define FETCH_AHEAD 8

/* About a tenth of a microsecond. */
#define EXPECTANT_LOOKS 256

static bool deliver_ack(struct local_link *link, struct inbound *in, uint64_t ack)
{
	struct packet_header header = ack_unpack(ack);

	if (unlikely(!tap_receive(link->nic, &header, NULL, &in->path)))
		return false;
	in->last_ack = ack;
	return true;
}

/* A small payload lies where the total length would be. */
static struct packet_header with_total_length(struct packet_header header)
{
	if (header.operation != OP_SEND && header.length && header.length <= SLOT_INLINE_SIZE)
		header.total_length = header.length;
	return header;
}

static COLD void deliver_marked(struct local_link *link, struct peer *peer,
				struct packet_header header, const void *payload)
{
	uint8_t marks = header.operation & (SLOT_CORRUPT | SLOT_CONGESTED);

	header.operation ^= marks;
	if (header.operation < OP_COUNT)
		tap_receive_marked(link->nic, &(struct tapped_packet){
						      .header = with_total_length(header),
						      .path = peer->in.path,
						      .payload = payload,
						      .is_corrupt = marks & SLOT_CORRUPT,
						      .is_congested = marks & SLOT_CONGESTED,
					      });
}

static COLD void deliver_to_host(struct local_link *link, struct peer *peer,
				 const struct packet_header *header, const void *payload)
{
	bool is_first = peer == peer->first;

	if (header->operation == SLOT_PATH && header->length == sizeof(peer->in.path)) {
		memcpy(&peer->in.path, payload, sizeof(peer->in.path));
	} else if (header->operation == SLOT_SERVICE && is_first && link->service) {
		/* A request to disconnect must not overtake the last ACK. */
		peer_catch_up(link, peer);
		link->service->receive(link->service, payload, header->length, &peer->in.path,
				       peer->member);
	} else if (header->operation == SLOT_PARCEL && is_first && link->receive_parcel) {
		link->receive_parcel(link->host, payload, header->length);
	} else if (header->operation == SLOT_LANES && is_first) {
		rail_hear_lanes(link, peer, payload, header->length);
	} else {
		deliver_marked(link, peer, *header, payload);
	}
}

static bool deliver(struct local_link *link, struct peer *peer, const struct packet_header *header,
		    const void *payload)
{
	struct packet_header whole;

	if (unlikely(header->operation >= OP_COUNT)) {
		deliver_to_host(link, peer, header, payload);
		return true;
	}
	if (unlikely(header->operation != OP_SEND)) {
		link->took_one_sided |= packet_is_one_sided(header);
		if (header->length && header->length <= SLOT_INLINE_SIZE) {
			whole = with_total_length(*header);
			header = &whole;
		}
	}
	return tap_receive(link->nic, header, payload, &peer->in.path);
}

static void advance(struct inbound *in)
{
	in->next = cursor_at(in->channel, ++in->slots);
}

static bool is_written(const struct inbound *in, uint64_t *stamp)
{
	*stamp = atomic_load_explicit(&in->next.slot->stamp, memory_order_acquire);
	return (*stamp & 1) == in->next.lap_bit;
}

/*
 * A word to the sender costs a cache miss, so bulk is answered once a batch. But a sender with a
 * short span needs the start of the data back at once. Release: we have finished reading.
 */
static void release_data(struct inbound *in, uint64_t end, uint32_t length)
{
	in->data = end;
	in->bytes += length;
	if (length < CHUNK_SIZE / 2)
		return;
	in->is_in_run = true;
	if (end % CHANNEL_DATA_SIZE <= CACHED_SPAN)
		atomic_store_explicit(&in->channel->data_consumed, end, memory_order_release);
}

/* NULL if a stray write of the program's, at either end, would take us outside the channel. */
static const void *find_payload(struct channel *channel, struct slot *slot, uint32_t length,
				uint64_t *data_end)
{
	if (likely(length <= SLOT_INLINE_SIZE))
		return slot_inline_data(slot);

	uint64_t start = slot_data_position(slot);

	if (unlikely(length > CHANNEL_DATA_SIZE - start % CHANNEL_DATA_SIZE))
		return NULL;
	*data_end = start + length;
	__builtin_prefetch(data_at(channel, start));
	return data_at(channel, start);
}

/* If the slot has to stay, those before the one that was refused come again, which is harmless. */
static FLAT bool take_acks(struct local_link *link, struct inbound *in, uint64_t first)
{
	const uint64_t *acks = &in->next.slot->words[1];

	__builtin_prefetch(channel_slot(in->channel, in->slots + 1));
	if (first != in->last_ack && unlikely(!deliver_ack(link, in, first)))
		return false;
	for (unsigned i = 0; i < ACKS_PER_SLOT && acks[i]; i++) {
		if (unlikely(!deliver_ack(link, in, acks[i])))
			return false;
	}
	advance(in);
	return true;
}

/* False if the slot has to stay for now. */
static bool take_slot(struct local_link *link, struct peer *peer, uint64_t stamp)
{
	struct inbound *in = &peer->in;
	const struct packet_header *header = &in->next.slot->header;
	uint32_t length = header->length;
	uint64_t data_end = 0, ack = stamp >> 1;

	if (unlikely(header->operation == SLOT_ACKS))
		return take_acks(link, in, ack);

	const void *payload = find_payload(in->channel, in->next.slot, length, &data_end);

	if (unlikely(!payload || header->mtu_shift > LARGEST_MTU_SHIFT)) {
		advance(in);
		return true;
	}
	if (unlikely(data_end)) {
		link->took_bulk |= !(header->flags & PACKET_LAST);
		/* By the end of a long copy, the next slot will be here. */
		if (length >= CHUNK_SIZE / 2)
			__builtin_prefetch(channel_slot(in->channel, in->slots + 1));
	}
	/* An ACK may come twice, as the latest and in a slot. */
	if (ack && ack != in->last_ack && unlikely(!deliver_ack(link, in, ack)))
		return false;
	if (unlikely(!deliver(link, peer, header, payload)))
		return false;
	advance(in);
	if (unlikely(data_end))
		release_data(in, data_end, length);
	return true;
}

static bool add_to_train(struct express_train *train, struct inbound *in, struct slot *slot)
{
	const struct packet_header *header = &slot->header;
	struct packet_header whole;
	uint32_t length = header->length;
	uint64_t data_end = 0;
	const void *payload = find_payload(in->channel, slot, length, &data_end);

	if (header->operation != OP_SEND) {
		whole = with_total_length(*header);
		header = &whole;
	}
	if (unlikely(!payload || !express_train_take(train, header, payload)))
		return false;
	if (data_end)
		release_data(in, data_end, length);
	return true;
}

/* Takes the slots before @end for as long as they go on like the one that was just taken. */
static FLAT void take_train(struct local_link *link, struct inbound *in, uint64_t end)
{
	struct channel *channel = in->channel;
	struct qp *qp = link->nic->recent_qp;
	struct cursor next = in->next;
	uint64_t position = in->slots, run_end = in->run_end;
	struct express_train train;

	if (!express_train_begin(&train, qp, &next.slot->header, &in->path))
		return;
	link->took_one_sided |= packet_is_one_sided(&next.slot->header);
	/* A stamp that has an ACK is not equal. */
	while (position < end &&
	       atomic_load_explicit(&next.slot->stamp, memory_order_acquire) == next.lap_bit &&
	       add_to_train(&train, in, next.slot)) {
		if (position + FETCH_AHEAD < run_end)
			__builtin_prefetch(channel_slot(channel, position + FETCH_AHEAD));
		next = cursor_at(channel, ++position);
	}
	express_train_end(&train);
	in->slots = position;
	in->next = next;
}

static FLAT bool deliver_latest_ack(struct local_link *link, struct inbound *in, uint64_t ack)
{
	return deliver_ack(link, in, ack);
}

static bool take_latest_ack(struct local_link *link, struct inbound *in)
{
	uint64_t ack = atomic_load_explicit(&in->channel->latest_ack, memory_order_acquire), stamp;

	/* It must not overtake a slot that was written before it. */
	return ack != in->last_ack && !is_written(in, &stamp) && deliver_latest_ack(link, in, ack);
}

static bool is_resting(const struct local_link *link, struct inbound *in)
{
	if (link->may_be_patient && host_now() < in->resting_until)
		return true;
	in->resting_until = 0;
	return false;
}

/*
 * In a run, the lines just ahead are the sender's, and each look at one would stall it. So we learn
 * how far it has got, go that far and no further, and then let it get ahead again.
 */
static bool follow_run(struct local_link *link, struct peer *peer, uint64_t batch_end,
		       uint64_t *stamp)
{
	struct inbound *in = &peer->in;
	const struct qp *recent = link->nic->recent_qp;

	in->is_in_run = true;
	if (in->slots >= in->run_end) {
		/* Acquire: the slots before it are written. */
		in->run_end = atomic_load_explicit(&in->channel->run_end, memory_order_acquire);
		for (uint64_t i = in->slots + 1; i < MIN(in->run_end, in->slots + FETCH_AHEAD); i++)
			__builtin_prefetch(channel_slot(in->channel, i));
	}
	/* The last slot is left to the caller. A train gets a single ACK. */
	if (in->slots + 2 < in->run_end && recent &&
	    recent->qpn == in->next.slot->header.dest_qpn && may_merge_acks(peer)) {
		take_train(link, in, MIN(in->run_end, batch_end) - 1);
		if (unlikely(!is_written(in, stamp)))
			return false;
	}
	if (in->slots + FETCH_AHEAD < in->run_end)
		__builtin_prefetch(channel_slot(in->channel, in->slots + FETCH_AHEAD));
	if (in->slots + 1 >= in->run_end)
		in->resting_until = host_now() + REST;
	return true;
}

static void end_run(struct local_link *link, struct peer *peer)
{
	struct outbound *out = &peer->out;

	peer->in.is_in_run = false;
	if (!out->pending_ack && !out->gathered.count)
		return;
	if (out->gathered.count)
		peer_write_gathered_acks(out);
	if (out->pending_ack)
		peer_publish_ack(peer);
	peer_notify(link, peer, ERRAND_SENT);
}

static FLAT bool take_batch(struct local_link *link, struct peer *peer, uint64_t stamp)
{
	struct inbound *in = &peer->in;
	uint64_t slots = in->slots, bytes = in->bytes;
	/* To one message there is mostly one answer, and looking for a second may cost a miss. */
	bool is_answer = peer->out.run == 1;

	do {
		if ((in->next.slot->header.flags & SLOT_IN_RUN) &&
		    !follow_run(link, peer, slots + BATCH_SLOTS, &stamp))
			break;
	} while (take_slot(link, peer, stamp) && !is_answer && !in->resting_until &&
		 in->slots - slots < BATCH_SLOTS && in->bytes - bytes < BATCH_BYTES &&
		 is_written(in, &stamp));
	if (in->is_in_run)
		end_run(link, peer);
	if (unlikely(in->slots == slots))
		return false;
	/* Release: we have finished with them, and have answered them or said that we are busy. */
	atomic_store_explicit(&in->channel->data_consumed, in->data, memory_order_release);
	atomic_store_explicit(&in->channel->slots_consumed, in->slots, memory_order_release);
	peer_notify(link, peer, ERRAND_CONSUMED);
	peer->out.run = 0;
	if (link->patient_with == peer)
		local_end_patience(link);
	return true;
}

bool peer_receive(struct local_link *link, struct peer *peer)
{
	struct inbound *in = &peer->in;
	uint64_t stamp;

	if (unlikely(in->resting_until) && is_resting(link, in))
		return false;
	if (is_written(in, &stamp))
		return take_batch(link, peer, stamp);
	if (link->patient_with != peer)
		return take_latest_ack(link, in);
	/* An answer is due. Noticing it here saves the way out to the program and back. */
	for (int i = 0; i < EXPECTANT_LOOKS; i++) {
		if (unlikely(is_written(in, &stamp)))
			return take_batch(link, peer, stamp);
	}
	return false;
}

bool peer_has_news(const struct peer *peer)
{
	const struct inbound *in = &peer->in;
	uint64_t stamp;

	return !in->channel || is_written(in, &stamp) || in->channel->latest_ack != in->last_ack;
}

void peer_drain(struct local_link *link, struct peer *peer)
{
	uint64_t end = peer->in.slots + CHANNEL_SLOTS;

	do
		peer->in.resting_until = 0;
	while (peer->in.channel && peer->in.slots <= end && peer_receive(link, peer));
}
