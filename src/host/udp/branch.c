/* A branch has a link of its own, which borrows its lane's peers and sockets from the trunk's. */
#include "host/engine.h"
#include "host/udp/peer.h"

#define ALL_LANES UINT_MAX

static void move_receivers(struct udp_link *from, struct udp_link *to, unsigned lanes)
{
	for (unsigned i = from->receiver_count; i--;) {
		struct udp_receiver *receiver = from->receivers[i];

		if (!(lanes & 1U << receiver->lane))
			continue;
		from->receivers[i] = from->receivers[--from->receiver_count];
		to->receivers[to->receiver_count++] = receiver;
		receiver->link = to;
		sorter_hand_over(&from->sorter, &to->sorter, &receiver->flow);
		if (from->is_muted != to->is_muted)
			progress_mute(from->host->branching.trunk, &receiver->watch, to->is_muted);
	}
}

/* Returns how many users the peers have. */
static unsigned move_lanes(struct udp_link *from, struct udp_link *to, unsigned lanes)
{
	udp_flush(from);
	primer_cancel(from);
	move_receivers(from, to, lanes);
	return udp_peers_move(from, to, lanes);
}

bool udp_prepare_branch(struct udp_link *link, struct host *branch, const struct udp_link *trunk)
{
	struct refusal why;

	if (!trunk->lanes || link->owner)
		return true;
	if (udp_open(link, branch, trunk->owner, &why))
		return false;
	link->lanes = trunk->lanes;
	link->socket_buffer = trunk->socket_buffer;
	link->is_branch = link->is_muted = true;
	return true;
}

/* The trunk goes on counting these users, so that it reads the shared sockets for them. */
void udp_branch(struct udp_link *link, struct udp_link *trunk, unsigned lane)
{
	if (!link->owner)
		return;
	link->user_count = link->borrowed_users = move_lanes(trunk, link, 1U << lane);
	udp_update_watches(link);
}

void udp_rejoin(struct udp_link *link, struct udp_link *trunk)
{
	if (!link->owner)
		return;
	udp_peers_wake(link);
	move_lanes(link, trunk, ALL_LANES);
	aside_hand_over(link, trunk);
	ghosts_hand_over(link, trunk);
	trunk->user_count += link->user_count - link->borrowed_users;
	trunk->last_ack = MAX(trunk->last_ack, link->last_ack);
	link->deadline = NEVER;
	link->user_count = 0;
	udp_update_watches(link);
	udp_update_watches(trunk);
}
