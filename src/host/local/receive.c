/* The receiving end of a channel. */
#include "host/local/peer.h"

#include <string.h>

/* A batch ends early enough that the program gets to post receives again before they run out. */
#define BATCH_SLOTS 32
#define BATCH_BYTES (256U << 10)

/* Having caught up with a run, the receiver lets the sender get ahead for this long. */
#define REST (2 * MICROSECOND)
#define FETCH_AHEAD 8

#define LARGEST_MTU_SHIFT 12

static bool deliver_ack(struct local_link *link, struct inbound *in, uint64_t ack)
{
	/* An ACK comes twice, as the latest and in a slot. */
	if (!ack || ack == in->last_ack)
		return true;

	struct packet_header header = ack_unpack(ack);

	if (unlikely(!nic_receive(link->nic, &header, NULL, NULL)))
		return false;
	in->last_ack = ack;
	return true;
}

static COLD void deliver_to_host(struct local_link *link, struct peer *peer,
				 const struct packet_header *header, const void *payload)
{
	if (header->operation == SLOT_PATH && header->length == sizeof(peer->in.path))
		memcpy(&peer->in.path, payload, sizeof(peer->in.path));
	else if (header->operation == SLOT_SERVICE && link->service)
		link->service->receive(link->service, payload, header->length, &peer->in.path,
				       peer->member);
}

static bool deliver(struct local_link *link, struct peer *peer, struct packet_header *header,
		    const void *payload)
{
	if (unlikely(header->operation >= OP_COUNT)) {
		deliver_to_host(link, peer, header, payload);
		return true;
	}
	/* Its length lay where the payload is now. */
	if (header->length && header->length <= SLOT_INLINE_SIZE)
		header->total_length = header->length;
	link->took_one_sided |= packet_is_one_sided(header);
	link->took_bulk |= !(header->flags & PACKET_LAST);
	return nic_receive(link->nic, header, payload, &peer->in.path);
}

static const struct slot *next_slot(const struct inbound *in)
{
	return &in->channel->slots[in->slots % CHANNEL_SLOTS];
}

static bool is_written(const struct inbound *in, uint64_t *stamp)
{
	*stamp = atomic_load_explicit(&next_slot(in)->stamp, memory_order_acquire);
	return (*stamp & 1) == lap_bit(in->slots);
}

/* False if the slot has to stay for now. */
static bool take_slot(struct local_link *link, struct peer *peer, uint64_t stamp)
{
	struct inbound *in = &peer->in;
	const struct slot *slot = next_slot(in);
	struct packet_header header = slot->header;
	const void *payload = (const char *)&slot->header + SLOT_INLINE_OFFSET;
	uint64_t data_end = in->data;

	/* A stray write of the program's, at either end, must not take us outside the channel. */
	if (unlikely(header.length > CHUNK_SIZE || header.mtu_shift > LARGEST_MTU_SHIFT)) {
		in->slots++;
		return true;
	}
	if (header.length > SLOT_INLINE_SIZE) {
		uint64_t start = data_start(in->data, header.length);

		payload = &in->channel->data[start % CHANNEL_DATA_SIZE];
		data_end = start + header.length;
		__builtin_prefetch(payload);
	}
	if (unlikely(!deliver_ack(link, in, stamp >> 1) || !deliver(link, peer, &header, payload)))
		return false;
	in->slots++;
	in->data = data_end;
	return true;
}

static bool take_latest_ack(struct local_link *link, struct inbound *in)
{
	uint64_t ack = atomic_load_explicit(&in->channel->latest_ack, memory_order_acquire), stamp;

	/* It must not overtake a slot that was written before it. */
	return ack != in->last_ack && !is_written(in, &stamp) && deliver_ack(link, in, ack);
}

static bool is_resting(const struct local_link *link, struct inbound *in)
{
	if (link->may_be_patient && host_now() < in->resting_until)
		return true;
	in->resting_until = 0;
	return false;
}

bool peer_receive(struct local_link *link, struct peer *peer)
{
	struct inbound *in = &peer->in;
	uint64_t slots = in->slots, data = in->data, stamp;

	if (unlikely(in->resting_until) && is_resting(link, in))
		return false;
	if (!is_written(in, &stamp))
		return link->patient_with != peer && take_latest_ack(link, in);

	for (;;) {
		bool is_in_run = next_slot(in)->header.flags & SLOT_IN_RUN;

		if (is_in_run)
			__builtin_prefetch(&in->channel->slots[(in->slots + FETCH_AHEAD) % CHANNEL_SLOTS]);
		if (!take_slot(link, peer, stamp) || in->slots - slots == BATCH_SLOTS || in->data - data >= BATCH_BYTES)
			break;
		if (is_written(in, &stamp))
			continue;
		if (is_in_run)
			in->resting_until = host_now() + REST;
		break;
	}
	if (in->slots == slots)
		return false;
	peer->out.run = 0;
	peer_add_errand(link, peer, ERRAND_CONSUMED);
	return true;
}

void peer_drain(struct local_link *link, struct peer *peer)
{
	uint64_t end = peer->in.slots + CHANNEL_SLOTS;

	do
		peer->in.resting_until = 0;
	while (peer->in.channel && peer->in.slots <= end && peer_receive(link, peer));
}
