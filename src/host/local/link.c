/* Driving all the peers: polling, doorbells, and what must be true before a timer may fire. */
#include "host/local/peer.h"

OUT_OF_LINE void local_release_acks(struct local_link *link)
{
	unsigned kept = 0;

	if (link->patient_with && link->held_ack_count == 1)
		return;
	for (unsigned i = 0; i < link->held_ack_count; i++) {
		struct packet_header header = ack_unpack(link->held_acks[i]);

		if (!nic_receive(link->nic, &header, NULL, NULL))
			link->held_acks[kept++] = link->held_acks[i];
	}
	link->held_ack_count = kept;
}

static OUT_OF_LINE bool relieve_congested(struct local_link *link)
{
	bool has_relieved = false;

	list_for_each(node, &link->congested)
		has_relieved |= peer_relieve(link, container_of(node, struct peer, congested_link));
	return has_relieved;
}

bool local_poll(struct local_link *link)
{
	bool has_worked = false;

	if (unlikely(atomic_load_explicit(&link->home->knocks, memory_order_relaxed) & link->lanes))
		heed_knock(link);
	list_for_each(node, &link->heeded)
		has_worked |= peer_receive(link, container_of(node, struct peer, heeded_link));
	if (unlikely(!list_is_empty(&link->congested)))
		has_worked |= relieve_congested(link);
	if (link->patient_with)
		patience_tick(link);
	link->idle_polls += !has_worked;
	return has_worked;
}

static void ring_if_needed(struct peer *peer)
{
	const struct home *home = peer->home;

	if (!(peer->errands & ERRAND_SENT) && !peer->in.channel->wants_room)
		return;
	if (home) {
		uint32_t epoch = home->sleep_epoch;

		if (epoch ? epoch == peer->rung_epoch :
			    !(peer->errands & ERRAND_URGENT) ||
				    home->attention == ATTENTION_SPINNING)
			return;
		peer->rung_epoch = epoch;
	}
	peer_ring_doorbell(peer);
}

/*
 * A process that is going to sleep says so, fences, and looks at its channels once more. We write
 * to the channel, fence, and see if it has said so. One of the two sees the other.
 */
OUT_OF_LINE void local_flush(struct local_link *link)
{
	list_for_each(node, &link->touched) {
		struct peer *peer = container_of(node, struct peer, touched_link);

		if ((peer->errands & ERRAND_SENT) && peer->home && peer_ignores_us(peer))
			peer->home->knocks |= peer->their_lane_bit;
	}
	atomic_thread_fence(memory_order_seq_cst);
	while (!list_is_empty(&link->touched)) {
		struct peer *peer =
			container_of(list_pop(&link->touched), struct peer, touched_link);

		ring_if_needed(peer);
		peer->errands = 0;
	}
}

/* A peer counts a slot as consumed only after it has answered, so what it answered is drained. */
void local_settle(struct local_link *link)
{
	local_end_patience(link);
	for_each_driven_rail(peer, link) {
		if (peer->out.channel)
			peer->out.slots_settled = peer->out.channel->slots_consumed;
		peer_drain(link, peer);
	}
	local_release_acks(link);
}

void local_nudge(struct local_link *link)
{
	for_each_driven_rail(peer, link) {
		struct outbound *out = &peer->out;

		if (out->slots == out->slots_nudged)
			continue;
		out->slots_nudged = out->slots;
		if (out->channel->slots_consumed != out->slots && peer->home &&
		    !peer->home->sleep_epoch)
			peer_ring_doorbell(peer);
	}
}

void local_retry_waiters(struct local_link *link)
{
	list_for_each(node, &link->congested)
		peer_wake_waiters(link, container_of(node, struct peer, congested_link));
}
