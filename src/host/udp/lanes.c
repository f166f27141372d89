/*
 * Lanes on the wire. A branch reads only sockets that are its own, so each flow has to bring the
 * packets of one lane, and to have a socket to itself.
 *
 * Between two plans the trunk counts which lanes each flow has been for. A device that gives each
 * QP its own source port never mixes them. We share ports, to fill batches, so a sender of ours has
 * to be told: it then uses a port for each pair of lanes, as the local link has a rail.
 */
#include "host/system.h"
#include "host/udp/peer.h"
#include "wire/control.h"

#include <string.h>

/* The count ends by itself, since there may be no next plan. */
#define PACKETS_TO_COUNT 65536
/* Beside the bits of the lanes. */
#define ANOTHER_PROCESS (1U << LANES)

static uint8_t *far_lane(const struct udp_link *link, const union ibv_gid *address, uint32_t qpn)
{
	struct hash_key key = { address->global.subnet_prefix + qpn / QPN_BLOCK_SIZE,
				address->global.interface_id };

	return &link->lanes->far_lanes[(hash_of(key, 0) + qpn % QPN_BLOCK_SIZE) % FAR_LANES];
}

OUT_OF_LINE unsigned lanes_rail(const struct udp_link *link, const union ibv_gid *destination,
				uint32_t own_qpn, uint32_t qpn)
{
	const struct qp *qp = qp_find(link->nic, own_qpn);

	return (qp ? qp->lane : 0) * LANES + *far_lane(link, destination, qpn);
}

/* False if the connected QP has yet to move to the peer of its lanes. */
static bool follow_lanes(struct udp_link *link, struct qp *qp)
{
	struct udp_peer *old = peer_of(qp), *new;
	const struct icrc_flow *flow = &old->flow;
	uint32_t qpn = qp->attr.dest_qp_num;

	new = udp_peer_get(link, &flow->source, &flow->destination, qp->qpn, qpn);
	if (new == old)
		return true;
	udp_flush(link);
	if (!new || old->batch)
		return false;
	if (!new->users)
		congestion_divide(&old->congestion, &new->congestion);
	congestion_pause(&new->congestion, host_now());
	udp_peer_bind(link, qp, &flow->source, &flow->destination, qpn);
	old->has_left = !old->users;
	return true;
}

static bool start_lanes(struct udp_link *link)
{
	/* Frames are numbered for a pair of processes. */
	if (link->owner && !link->offers_replay)
		link->lanes = &link->workspace->lanes;
	return link->lanes;
}

bool lanes_is_notice(const uint8_t *bytes, size_t size)
{
	__be32 kind = htobe32(CONTROL_LANE_NOTICE);

	return size == sizeof(struct lane_notice) && !memcmp(bytes, &kind, sizeof(kind));
}

COLD void lanes_take_notice(struct udp_link *link, const struct udp_origin *origin,
			    const uint8_t *bytes, size_t size)
{
	struct qp *qp = qp_find(link->nic, packet_dest_qpn(bytes));
	struct lane_notice notice;

	memcpy(&notice, bytes, sizeof(notice));
	if (!is_ready(qp) || (qp->transport != TRANSPORT_UD && !is_from_peer(qp, origin)) ||
	    !start_lanes(link))
		return;

	bool is_datagram = qp->transport == TRANSPORT_UD;
	uint32_t qpn =
		is_datagram ? be32toh(notice.header.number) & QPN_MASK : qp->attr.dest_qp_num;

	*far_lane(link, &origin->source, qpn) = be32toh(notice.lane) % LANES;
	udp_flush(link);
	if (!is_datagram)
		follow_lanes(link, qp);
}

/* Once a plan. Of a UD QP's many senders, those that share a bit take turns. */
static COLD void send_notice(struct udp_link *link, struct qp *qp, const struct udp_origin *origin,
			     const struct packet_header *header)
{
	bool is_datagram = qp->transport == TRANSPORT_UD;
	uint32_t qpn = is_datagram ? header->source_qpn : qp->attr.dest_qp_num;
	uint32_t bit = 1U << (qpn ^ qpn >> QPN_BLOCK_SHIFT) % 32;
	struct lane_notice notice = {
		{ htobe32(CONTROL_LANE_NOTICE), htobe32(qpn), htobe32(qp->qpn) }, htobe32(qp->lane)
	};
	struct udp_peer *peer;

	if ((qp->link.told & bit) || !is_ready(qp) || !(is_datagram || is_from_peer(qp, origin)))
		return;
	qp->link.told |= bit;
	peer = udp_peer_get(link, &origin->destination, &origin->source, qp->qpn, qpn);
	if (peer)
		batch_add(peer, (const uint8_t *)&notice, sizeof(notice));
}

static struct counted_flow *find_flow(struct udp_lanes *lanes, const struct icrc_flow *flow)
{
	for (unsigned tried = 0; tried < lanes->flow_count; tried++) {
		unsigned i = (lanes->recent_flow + tried) % lanes->flow_count;

		if (icrc_flow_equal(&lanes->flows[i].flow, flow)) {
			lanes->recent_flow = i;
			return &lanes->flows[i];
		}
	}
	return NULL;
}

/* NULL if there is no room. */
static struct counted_flow *add_flow(struct udp_lanes *lanes, struct udp_receiver *receiver,
				     const struct icrc_flow *flow)
{
	if (lanes->flow_count == ARRAY_SIZE(lanes->flows))
		return NULL;
	lanes->flows[lanes->flow_count] =
		(struct counted_flow){ *flow, receiver->shared ?: receiver };
	return &lanes->flows[lanes->flow_count++];
}

OUT_OF_LINE void lanes_count(struct udp_link *link, const struct udp_origin *origin,
			     const struct packet_header *header, struct qp *qp)
{
	struct udp_lanes *lanes = link->lanes;
	struct icrc_flow flow = flow_of(origin);
	bool is_stray = nic_at(&qp->nic) != link->nic;
	unsigned lane = 1U << qp->lane;

	if (!link->reading || (!lanes->packets_to_count && !is_stray) ||
	    (qp->transport != TRANSPORT_UD && !gid_equal(&origin->source, &qp->path.destination)))
		return;
	lanes->packets_to_count -= !is_stray;

	struct counted_flow *counted = find_flow(lanes, &flow);

	if (!counted && qp->lane)
		counted = add_flow(lanes, link->reading, &flow);
	if (!counted) {
		lanes->uncounted |= lane;
		return;
	}
	counted->lanes |= lane;
	if (!(counted->lanes & ~lane & ~ANOTHER_PROCESS) || is_stray)
		return;
	flow_give_up(link, &flow);
	send_notice(link, qp, origin, header);
}

void lanes_note_stray(struct udp_link *link, const struct icrc_flow *flow)
{
	struct counted_flow *counted = link->lanes ? find_flow(link->lanes, flow) : NULL;

	if (counted)
		counted->lanes |= ANOTHER_PROCESS;
}

/* One that can leave with its lane. False if there can be none. */
static bool give_socket(struct udp_link *link, const struct counted_flow *counted)
{
	unsigned lane = __builtin_ctz(counted->lanes);
	struct udp_receiver *receiver = NULL;

	if (counted->lanes == 1U << lane && lane && lane < LANES)
		receiver = flow_take(counted->shared, &counted->flow);
	if (!receiver) {
		flow_give_up(link, &counted->flow);
		return false;
	}
	receiver->lane = lane;
	shortcut_forget(link, receiver);
	return true;
}

/* Returns the lanes that are not ready. */
static unsigned end_count(struct udp_link *link)
{
	const struct udp_lanes *lanes = link->lanes;
	unsigned unready = lanes->uncounted;

	for (const struct counted_flow *counted = lanes->flows;
	     counted < lanes->flows + lanes->flow_count; counted++) {
		if (counted->lanes && !give_socket(link, counted))
			unready |= counted->lanes;
	}
	return unready;
}

/* A lane's socket may come to bring packets for lane 0, whose flows are otherwise of no interest.
 */
static void begin_count(struct udp_link *link)
{
	struct udp_lanes *lanes = link->lanes;

	lanes->flow_count = lanes->uncounted = 0;
	lanes->packets_to_count = PACKETS_TO_COUNT;
	for_each_receiver(receiver, link) {
		if (receiver->lane)
			add_flow(lanes, receiver, &receiver->flow);
	}
}

/* Returns the lanes that are not ready on its account. A UD QP finds its peer with each send. */
static unsigned move_to_lane(struct udp_link *link, struct qp *qp)
{
	bool has_followed = qp->transport == TRANSPORT_UD || follow_lanes(link, qp);

	if (has_followed && peer_lane(peer_of(qp)) == qp->lane)
		return 0;
	if (qp->transport != TRANSPORT_UD)
		return 1U << qp->lane | 1U << peer_lane(peer_of(qp));
	udp_flush(link);
	udp_peer_unbind(link, qp);
	return 0;
}

unsigned udp_plan_lanes(struct udp_link *trunk, const struct partition *partition)
{
	UNDISTURBED_SCOPE;
	unsigned ready = partition->lanes;

	if (!start_lanes(trunk))
		return ready;
	if (!partition->has_changed)
		ready &= ~end_count(trunk);
	udp_settle(trunk, host_now());
	begin_count(trunk);
	for_each_qp(qp, trunk->nic) {
		qp->link.told = 0;
		if (peer_of(qp))
			ready &= ~move_to_lane(trunk, qp);
	}
	udp_peers_wake(trunk);
	return ready;
}
