/*
 * Rails. A channel has one thread at each end, so two processes whose QPs are in lanes need one for
 * each pair of lanes that talk. A rail is a further struct peer, for such a pair. It borrows the
 * sockets and the home of the first, which is the rail of the two lanes 0.
 *
 * Each process announces the lanes of its QPs, and senders follow when they hear of it. To keep the
 * order, they send nothing new to that process until it has taken what the rails held before.
 */
#include "host/local/peer.h"

#include "host/branch.h"
#include "host/local/greeting.h"
#include "host/process.h"
#include "host/system.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct lane_announcement {
	uint32_t block;
	uint8_t lanes[QPN_BLOCK_SIZE];
};

void rail_borrow(struct peer *rail, const struct peer *peer)
{
	rail->home = peer->home;
	rail->pid = peer->pid;
	rail->canary = peer->canary;
	rail->shares_memory = peer->shares_memory;
}

static struct peer *find_or_add_rail(struct local_link *trunk, struct peer *peer, unsigned number)
{
	if (!peer->rails[number]) {
		struct peer *rail = peer_new(trunk, peer, number);

		if (rail)
			rail_borrow(rail, peer);
	}
	return peer->rails[number];
}

struct peer *rail_open(struct local_link *trunk, struct peer *peer, struct qp *qp, uint32_t qpn)
{
	UNDISTURBED_SCOPE;
	unsigned number = rail_number(trunk, qp, qpn);
	struct peer *rail =
		peer->shuns_new_rails ? peer->rails[number] : find_or_add_rail(trunk, peer, number);
	/* As the other side will call it. */
	uint8_t name = number % LANES * LANES + number / LANES;
	struct refusal why;
	void *channel;
	int fd;

	if (rail && !rail->out.channel && !peer->shuns_new_rails &&
	    !connection_owes_greeting(peer->outbound_connection) &&
	    !segment_create("verbatim channel", sizeof(struct channel), &fd, &channel, &why)) {
		if (send_with_descriptors(peer->outbound_connection->watch.fd, &name, 1, &fd, 1))
			peer_begin_sending(rail, channel);
		else
			segment_unmap(channel, sizeof(struct channel));
		close(fd);
	}
	/* The first rail serves for any, if slowly. For order, it does so until a switch. */
	if (!rail || !rail->out.channel) {
		peer->shuns_new_rails = true;
		number = 0;
	}
	qp->link.rail = number;
	return peer->rails[number];
}

bool rail_accept(struct local_link *trunk, struct peer *peer, uint8_t number, int fd)
{
	branches_rejoin(trunk->host);
	peer->has_lanes = true;

	struct peer *rail = find_or_add_rail(trunk, peer, number);

	if (rail && !rail->in.channel && peer_begin_receiving(trunk, rail, fd))
		return true;
	log_line("cannot take a further channel from pid %d, and so lose touch with it", peer->pid);
	return false;
}

static void begin_switch(struct peer *peer)
{
	peer->has_lanes = true;
	peer->is_switching = true;
	peer->shuns_new_rails = false;
	for_each_rail(rail, peer)
		rail->out.switch_mark = rail->out.slots;
}

struct peer *rail_awaited(struct peer *peer)
{
	if (!peer->is_switching)
		return NULL;
	for_each_rail(rail, peer) {
		if (rail->out.channel && rail->out.channel->slots_consumed < rail->out.switch_mark)
			return rail;
	}
	peer->is_switching = false;
	return NULL;
}

void local_change_lanes(struct local_link *trunk)
{
	trunk->has_lanes = true;
	list_for_each(node, &trunk->peers)
		begin_switch(container_of(node, struct peer, link));
}

/* Whoever misses it sends a stray, and so gets it again. */
void local_announce_lanes(struct local_link *trunk)
{
	const struct nic *nic = trunk->nic;
	struct lane_announcement announcement;

	for (uint32_t i = 0; i < nic->qpn_block_count; i++) {
		announcement.block = nic->qpn_blocks[i];
		for (uint32_t j = 0; j < QPN_BLOCK_SIZE; j++) {
			const struct qp *qp = qp_find(nic, announcement.block * QPN_BLOCK_SIZE + j);

			announcement.lanes[j] = qp ? qp->lane : 0;
		}
		list_for_each(node, &trunk->peers) {
			struct peer *peer =
				peer_route(trunk, container_of(node, struct peer, link)->member);

			if (peer)
				peer_send_bytes(trunk, peer, SLOT_LANES, &announcement,
						sizeof(announcement));
		}
	}
}

void rail_hear_lanes(struct local_link *trunk, struct peer *peer, const void *bytes, size_t size)
{
	UNDISTURBED_SCOPE;
	const struct lane_announcement *announcement = bytes;
	uint32_t block = size == sizeof(*announcement) ? announcement->block : QPN_BLOCKS;

	if (block >= QPN_BLOCKS || peer_route(trunk, block * QPN_BLOCK_SIZE) != peer)
		return;

	uint8_t **lanes = &trunk->lanes_of_blocks[block];

	if (*lanes && !memcmp(*lanes, announcement->lanes, QPN_BLOCK_SIZE))
		return;
	branches_rejoin(trunk->host);
	begin_switch(peer);
	*lanes = *lanes ?: malloc(QPN_BLOCK_SIZE);
	for (uint32_t i = 0; *lanes && i < QPN_BLOCK_SIZE; i++)
		(*lanes)[i] = announcement->lanes[i] % LANES;
}

/* Leaves nothing in the link's own lists that a rail or a QP would have to take along. */
static void tidy(struct local_link *link)
{
	local_end_patience(link);
	local_release_acks(link);
	local_retry_waiters(link);
	nic_wake(link->nic, &link->stranded);
	local_flush(link);
}

void local_prepare_to_split(struct local_link *trunk)
{
	list_for_each(node, &trunk->peers)
		rail_awaited(container_of(node, struct peer, link));
	tidy(trunk);
	for_each_driven_rail(rail, trunk) {
		rail->out.slots_at_split = rail->out.slots;
		rail->out.settled_at_split = rail->out.slots_settled;
	}
}

static void move_rails(struct local_link *from, struct local_link *to, unsigned lanes)
{
	for_each_driven_rail(rail, from) {
		if (!(lanes & rail->lane_bit))
			continue;
		rail->out.driver = to;
		from->span_growth -= span_growth(&rail->out);
		to->span_growth += span_growth(&rail->out);
		if (list_is_linked(&rail->heeded_link)) {
			list_remove(&rail->heeded_link);
			list_append(&to->heeded, &rail->heeded_link);
		}
	}
	from->lanes &= ~lanes;
	to->lanes |= lanes;
}

void local_branch(struct local_link *link, struct host *host, struct nic *nic,
		  struct local_link *trunk, unsigned lane)
{
	local_init(link, host, nic, trunk);
	link->home = trunk->home;
	move_rails(trunk, link, 1U << lane);
}

void local_rejoin(struct local_link *link)
{
	tidy(link);
	move_rails(link, link->trunk, link->lanes);
}
