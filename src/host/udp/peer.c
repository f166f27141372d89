/* Peers, and the sockets from which they are sent to. */
#include "host/udp/peer.h"

#include "host/custody.h"
#include "host/system.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Peers that no QP uses are kept, for datagrams and for the frames that they may still owe. */
#define MOST_UNUSED_PEERS 256
/* In each lane of ours. */
#define MOST_SENDERS_FOR_FAR_LANES 16

struct port *udp_find_port(const struct udp_link *link, const union ibv_gid *gid)
{
	return port_find_by_gid(link->nic, gid) ?: link->nic->config.ports;
}

static union ip_sockaddr address_of(const union ibv_gid *gid, uint16_t port, uint32_t ifindex)
{
	union ip_sockaddr address = gid_to_sockaddr(gid, port);

	if (address.any.sa_family == AF_INET6)
		address.ipv6.sin6_scope_id = ifindex;
	return address;
}

/*
 * The ICRC covers the IPv4 ID. A socket that is not connected and does not fragment numbers the
 * packets of each send from 0.
 */
static bool set_send_options(int fd, int family, uint32_t ifindex, uint32_t buffer)
{
	const struct {
		int family, level, name, value;
	} options[] = {
		{ family, SOL_SOCKET, SO_SNDBUF, (int)buffer / 2 },
		{ AF_INET, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
		{ AF_INET, SOL_IP, IP_TOS, ECN_CAPABLE },
		{ AF_INET, SOL_IP, IP_MULTICAST_LOOP, 0 },
		{ AF_INET6, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
		{ AF_INET6, SOL_IPV6, IPV6_TCLASS, ECN_CAPABLE },
		{ AF_INET6, SOL_IPV6, IPV6_MULTICAST_LOOP, 0 },
		{ AF_INET6, SOL_IPV6, IPV6_MULTICAST_IF, (int)ifindex },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if (options[i].family == family && setsockopt(fd, options[i].level, options[i].name,
							      &options[i].value, sizeof(int)))
			return false;
	}
	return true;
}

static struct udp_sender *open_sender(struct udp_link *link, const struct udp_peer *peer,
				      unsigned rail, unsigned slot)
{
	UNDISTURBED_SCOPE;
	const union ibv_gid *gid = &peer->flow.source;
	uint32_t ifindex = peer->port->ifindex;
	union ip_sockaddr address = address_of(gid, 0, ifindex);
	socklen_t size = sizeof(address);
	struct udp_sender *sender = malloc(sizeof(*sender));
	/* Not socket(), which rsockets' preloaded library would answer with one of its own. */
	int fd = above_stdio(
		(int)syscall(SYS_socket, address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	if (!sender || fd < 0 ||
	    !set_send_options(fd, address.any.sa_family, ifindex, link->socket_buffer) ||
	    bind(fd, &address.any, size) || getsockname(fd, &address.any, &size)) {
		link->error = errno;
		if (fd >= 0)
			close(fd);
		free(sender);
		return NULL;
	}
	*sender = (struct udp_sender){ .address = *gid,
				       .rail = rail,
				       .slot = slot,
				       .fd = fd,
				       .port = ntohs(address.ipv4.sin_port) };
	custody_hide(fd);
	list_append(&link->senders, &sender->link);
	return sender;
}

/* That of another peer in the same block, or else one that no block of that host has. */
static unsigned choose_slot(const struct udp_link *link, const struct udp_peer *peer, unsigned rail)
{
	uint8_t taken[QPN_BLOCKS / NBBY] = { 0 };
	unsigned slot = 0;

	list_for_each(node, &link->peers) {
		const struct udp_peer *other = container_of(node, struct udp_peer, all);

		if (other->has_left || other->sender->rail != rail ||
		    !gid_equal(&other->flow.destination, &peer->flow.destination) ||
		    !gid_equal(&other->flow.source, &peer->flow.source))
			continue;
		if (other->block == peer->block)
			return other->sender->slot;
		setbit(taken, other->sender->slot);
	}
	while (isset(taken, slot))
		slot++;
	return slot;
}

static struct udp_sender *sender_on_rail(struct udp_link *link, const struct udp_peer *peer,
					 unsigned rail)
{
	unsigned slot = choose_slot(link, peer, rail), for_far_lanes = 0;

	list_for_each(node, &link->senders) {
		struct udp_sender *sender = container_of(node, struct udp_sender, link);

		if (sender->rail == rail && sender->slot == slot &&
		    gid_equal(&sender->address, &peer->flow.source))
			return sender;
		for_far_lanes += sender->rail / LANES == rail / LANES && sender->rail % LANES;
	}
	if (rail % LANES && for_far_lanes >= MOST_SENDERS_FOR_FAR_LANES)
		return NULL;
	return open_sender(link, peer, rail, slot);
}

/* Lanes are only for speed. Short of sockets, the far one is ignored, and then ours. */
static struct udp_sender *choose_sender(struct udp_link *link, const struct udp_peer *peer)
{
	struct udp_sender *sender = sender_on_rail(link, peer, peer->rail);

	if (!sender && peer->rail % LANES)
		sender = sender_on_rail(link, peer, peer->rail / LANES * LANES);
	if (!sender && peer->rail >= LANES && !link->is_branch)
		sender = sender_on_rail(link, peer, 0);
	return sender;
}

static void free_peer(struct udp_link *link, struct udp_peer *peer)
{
	if (peer->batch)
		peer->batch->peer = NULL;
	if (peer->replay)
		replay_finish(&peer->replay->replay);
	if (link->primer.peer == peer)
		primer_cancel(link);
	if (link->framing_peer == peer)
		link->framing_peer = NULL;
	hash_table_remove(&link->peer_table, &peer->node);
	list_remove(&peer->all);
	list_remove(&peer->timed);
	list_remove(&peer->unused);
	link->unused_peer_count--;
	free(peer->replay);
	free(peer);
}

static COLD struct udp_peer *make_peer(struct udp_link *link, const struct udp_peer *wanted,
				       struct hash_key key)
{
	struct udp_peer *peer;

	link->error = EAFNOSUPPORT;
	if (gid_is_ipv4(&wanted->flow.source) != gid_is_ipv4(&wanted->flow.destination))
		return NULL;
	if (link->unused_peer_count >= MOST_UNUSED_PEERS)
		free_peer(link, container_of(link->unused_peers.next, struct udp_peer, unused));
	link->error = ENOMEM;
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = *wanted;
	peer->link = link;
	peer->port = udp_find_port(link, &peer->flow.source);
	peer->sender = choose_sender(link, peer);
	if (!peer->sender) {
		free(peer);
		return NULL;
	}
	peer->flow.source_port = peer->sender->port;
	peer->address = address_of(&peer->flow.destination, ROCE_UDP_PORT, peer->port->ifindex);
	congestion_init(&peer->congestion, link->socket_buffer);
	list_init(&peer->waiters);
	list_init(&peer->timed);
	list_append(&link->peers, &peer->all);
	list_append(&link->unused_peers, &peer->unused);
	link->unused_peer_count++;
	hash_table_insert(&link->peer_table, &peer->node, key);
	return peer;
}

static unsigned rail_of(const struct udp_link *link, const union ibv_gid *destination,
			uint32_t own_qpn, uint32_t qpn)
{
	return unlikely(link->lanes) ? lanes_rail(link, destination, own_qpn, qpn) : 0;
}

static bool peer_is(const struct udp_peer *peer, const union ibv_gid *source,
		    const union ibv_gid *destination, uint32_t own_qpn, uint32_t qpn)
{
	return peer->block == qpn >> QPN_BLOCK_SHIFT &&
	       peer->own_block == own_qpn >> QPN_BLOCK_SHIFT &&
	       gid_equal(&peer->flow.destination, destination) &&
	       gid_equal(&peer->flow.source, source) &&
	       peer->rail == rail_of(peer->link, destination, own_qpn, qpn);
}

struct udp_peer *udp_peer_get(struct udp_link *link, const union ibv_gid *source,
			      const union ibv_gid *destination, uint32_t own_qpn, uint32_t qpn)
{
	uint32_t own_block = own_qpn >> QPN_BLOCK_SHIFT, block = qpn >> QPN_BLOCK_SHIFT;
	struct hash_key key = { destination->global.subnet_prefix + own_block * QPN_BLOCKS + block,
				destination->global.interface_id };

	for (struct hash_node *node = hash_table_find(&link->peer_table, key); node;
	     node = hash_table_find_next(node)) {
		struct udp_peer *peer = container_of(node, struct udp_peer, node);

		if (!peer_is(peer, source, destination, own_qpn, qpn))
			continue;
		if (!peer->users) {
			list_remove(&peer->unused);
			list_append(&link->unused_peers, &peer->unused);
		}
		return peer;
	}
	return make_peer(link,
			 &(struct udp_peer){ .flow = { *source, *destination },
					     .own_block = own_block,
					     .block = block,
					     .rail = rail_of(link, destination, own_qpn, qpn) },
			 key);
}

void udp_peer_hold(struct udp_peer *peer)
{
	if (peer->users++)
		return;
	list_remove(&peer->unused);
	peer->link->unused_peer_count--;
}

void udp_peer_release(struct udp_peer *peer)
{
	if (--peer->users)
		return;
	list_append(&peer->link->unused_peers, &peer->unused);
	peer->link->unused_peer_count++;
}

/* Another may have its slot by now. Sharing one only costs time, so this need not succeed. */
static COLD void welcome_back(struct udp_link *link, struct udp_peer *peer)
{
	struct udp_sender *sender = peer->batch ? NULL : choose_sender(link, peer);

	peer->has_left = false;
	if (!sender)
		return;
	primer_cancel(link);
	peer->sender = sender;
	peer->flow.source_port = sender->port;
}

static void leave_peer(struct udp_link *link, struct qp *qp)
{
	udp_peer_release(peer_of(qp));
	congestion_leave(qp);
	link->user_count--;
}

struct udp_peer *udp_peer_bind(struct udp_link *link, struct qp *qp, const union ibv_gid *source,
			       const union ibv_gid *destination, uint32_t qpn)
{
	struct udp_peer *peer = peer_of(qp);

	if (likely(peer && peer_is(peer, source, destination, qp->qpn, qpn)))
		return peer;
	if (qp->link.held_ack)
		udp_flush(link);
	if (peer)
		leave_peer(link, qp);
	peer = udp_peer_get(link, source, destination, qp->qpn, qpn);
	if (peer) {
		if (peer->has_left)
			welcome_back(link, peer);
		udp_peer_hold(peer);
		link->user_count++;
		congestion_join(&peer->congestion, qp);
	}
	udp_update_watches(link);
	return peer;
}

void udp_peer_unbind(struct udp_link *link, struct qp *qp)
{
	struct udp_peer *peer = peer_of(qp);

	leave_peer(link, qp);
	peer->has_left = !peer->users;
	udp_update_watches(link);
}

void udp_peer_wake_by(struct udp_peer *peer, uint64_t deadline)
{
	struct udp_link *link = peer->link;

	if (deadline == NEVER)
		return;
	if (!list_is_linked(&peer->timed))
		list_append(&link->timed_peers, &peer->timed);
	link->deadline = MIN(link->deadline, deadline);
}

void udp_peers_wake(struct udp_link *link)
{
	list_for_each(node, &link->peers) {
		struct udp_peer *peer = container_of(node, struct udp_peer, all);

		nic_wake(link->nic, &peer->waiters);
		nic_wake(link->nic, &peer->congestion.waiters);
	}
}

static void move_peer(struct udp_peer *peer, struct udp_link *to)
{
	struct udp_link *from = peer->link;

	udp_peer_hold(peer);
	peer->link = to;
	peer->port = to->nic->config.ports + (peer->port - from->nic->config.ports);
	udp_peer_release(peer);
	hash_table_remove(&from->peer_table, &peer->node);
	hash_table_insert(&to->peer_table, &peer->node, peer->node.key);
	list_remove(&peer->all);
	list_append(&to->peers, &peer->all);
	if (list_is_linked(&peer->timed)) {
		list_remove(&peer->timed);
		udp_peer_wake_by(peer, from->deadline);
	}
	if (peer->batch)
		batch_follow(peer);
}

unsigned udp_peers_move(struct udp_link *from, struct udp_link *to, unsigned lanes)
{
	unsigned users = 0;

	list_for_each(node, &from->peers) {
		struct udp_peer *peer = container_of(node, struct udp_peer, all);

		if (lanes & 1U << peer_lane(peer)) {
			users += peer->users;
			move_peer(peer, to);
		}
	}
	list_for_each(node, &from->senders) {
		if (lanes & 1U << container_of(node, struct udp_sender, link)->rail / LANES) {
			list_remove(node);
			list_append(&to->senders, node);
		}
	}
	return users;
}

void udp_close_senders(const struct udp_link *link)
{
	list_for_each(node, &link->senders)
		custody_close(container_of(node, struct udp_sender, link)->fd);
}

void udp_peers_free(struct udp_link *link)
{
	list_for_each(node, &link->peers)
		free_peer(link, container_of(node, struct udp_peer, all));
	udp_close_senders(link);
	list_for_each(node, &link->senders)
		free(container_of(node, struct udp_sender, link));
}
