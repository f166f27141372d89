/* Link replay, between a peer's sockets and the engine. */
#include "host/udp/peer.h"
#include "nic/emit.h"

#include <stdlib.h>

static struct udp_replay *outer(struct replay *replay)
{
	return container_of(replay, struct udp_replay, replay);
}

static void resend(struct replay *replay, const uint8_t *frame, size_t size)
{
	struct udp_peer *peer = outer(replay)->peer;

	batch_add(peer, frame, size);
	emit_event(peer->link->nic, peer->port, &(struct event){ .kind = EVENT_FRAME_RESENT });
	/* A status has asked for it. A probe shows no loss. */
	if (outer(replay)->origin)
		congestion_note_repair(&peer->congestion);
}

static void deliver(struct replay *replay, const uint8_t *packet, size_t size)
{
	udp_deliver(outer(replay)->peer->link, outer(replay)->origin, packet, size);
}

/* Short of memory, the peer goes on getting plain packets. */
OUT_OF_LINE void repair_start(struct udp_peer *peer)
{
	static const struct replay_ops ops = { resend, deliver };

	if (!peer->replay) {
		peer->replay = calloc(1, sizeof(*peer->replay));
		if (!peer->replay)
			return;
		peer->replay->peer = peer;
		replay_init(&peer->replay->replay, &ops, peer->own_block,
			    host_random(peer->link->host));
	}
	peer->congestion.is_repaired = true;
}

void repair_report(struct udp_link *link)
{
	struct udp_peer *peer = link->framing_peer;
	uint8_t status[REPLAY_STATUS_SIZE];

	link->framing_peer = NULL;
	if (!replay_owes_status(&peer->replay->replay))
		return;
	replay_write_status(&peer->replay->replay, peer->block << QPN_BLOCK_SHIFT, status);
	batch_add(peer, status, sizeof(status));
}

void repair_receive(struct udp_link *link, const struct udp_origin *origin, const uint8_t *frame,
		    size_t size)
{
	uint32_t qpn = packet_dest_qpn(frame);
	struct udp_peer *peer = NULL;

	if (size >= BTH_SIZE + REPLAY_TAG_SIZE && qpn >= QPN_BLOCK_SIZE && qpn != QPN_MULTICAST)
		peer = udp_peer_get(link, &origin->destination, &origin->source, qpn,
				    replay_sender_block(frame, size) << QPN_BLOCK_SHIFT);
	if (peer && !peer->congestion.is_repaired)
		repair_start(peer);
	if (!peer || !peer->replay) {
		udp_drop(link, origin, CAUSE_MALFORMED);
		return;
	}
	if (link->framing_peer && link->framing_peer != peer)
		repair_report(link);
	/* Delivering may make other peers, and must not push this one out. */
	udp_peer_hold(peer);
	peer->replay->origin = origin;
	replay_receive(&peer->replay->replay, frame, size);
	peer->replay->origin = NULL;
	udp_peer_release(peer);
	link->framing_peer = peer;
	if (replay_owes_status(&peer->replay->replay)) {
		link->has_output = true;
		link->is_urgent = true;
	}
	nic_wake(link->nic, &peer->waiters);
}

/* A peer that does not answer frames may have been replaced by one that knows none. */
void repair_expire(struct udp_peer *peer, uint64_t now)
{
	struct replay *replay = &peer->replay->replay;

	if (now >= replay->deadline && !replay_expire(replay, now, replay_round_trip(peer)))
		peer->congestion.is_repaired = false;
}
