/*
 * The way to a destination. Other hosts are on the node's board. The sockets of this host that the
 * process has sent to are in a cache, whose entries hold until the node marks a socket closed.
 */
#include "cm/hash_table.h"
#include "host/system.h"
#include "preload/rds/rds.h"

#include <sys/syscall.h>
#include <unistd.h>

#define CACHE_SIZE 65536
#define WAYS 8
/* Closed sockets are cleared out after this many new routes, and more in a large cache. */
#define SWEEP_PERIOD 64

static struct mapping *_Atomic cache[CACHE_SIZE];
static _Atomic unsigned cached;

/* The cache line in which a name may be. */
static struct mapping *_Atomic *set_of(const struct rds_name *name)
{
	struct hash_key key = { name->address.global.subnet_prefix + name->port,
				name->address.global.interface_id };

	return &cache[hash_of(key, 0) % (CACHE_SIZE / WAYS) * WAYS];
}

static void evict(struct mapping *_Atomic *slot, struct mapping *mapping)
{
	if (atomic_compare_exchange_strong(slot, &mapping, NULL)) {
		cached--;
		mapping_put(mapping);
	}
}

static struct mapping *find_cached(uint64_t node_id, const struct rds_name *name)
{
	struct mapping *_Atomic *set = set_of(name);

	for (unsigned i = 0; i < WAYS; i++) {
		struct mapping *mapping = mapping_get(&set[i]);

		if (!mapping)
			continue;

		const struct shared_socket *socket = mapping->socket;

		if (unlikely(socket->is_closed))
			evict(&set[i], mapping);
		else if (likely(socket->name.port == name->port && socket->node_id == node_id &&
				gid_equal(&socket->name.address, &name->address)))
			return mapping;
		mapping_put(mapping);
	}
	return NULL;
}

/* Evicts those for which @is_unwanted says so. */
static void sweep(bool (*is_unwanted)(const struct mapping *mapping, uint64_t node_id),
		  uint64_t node_id)
{
	for (unsigned i = 0; cached && i < CACHE_SIZE; i++) {
		struct mapping *mapping = cache[i] ? mapping_get(&cache[i]) : NULL;

		if (!mapping)
			continue;
		if (is_unwanted(mapping, node_id))
			evict(&cache[i], mapping);
		mapping_put(mapping);
	}
}

static bool is_any(const struct mapping *mapping, uint64_t node_id)
{
	return true;
}

static bool is_closed(const struct mapping *mapping, uint64_t node_id)
{
	return mapping->socket->is_closed;
}

static bool hang_up_if_of_node(const struct mapping *mapping, uint64_t node_id)
{
	if (mapping->socket->node_id != node_id)
		return false;
	syscall(SYS_shutdown, mapping_bell(mapping), SHUT_RDWR);
	return true;
}

void routes_forget(void)
{
	sweep(is_any, 0);
}

void routes_hang_up(uint64_t node_id)
{
	sweep(hang_up_if_of_node, node_id);
}

static void add_to_cache(const struct rds_name *name, struct mapping *mapping)
{
	struct mapping *_Atomic *set = set_of(name);
	unsigned i = 0;

	while (i < WAYS - 1 && set[i])
		i++;
	mapping->references++;
	cached++;

	struct mapping *old = atomic_exchange(&set[i], mapping);

	if (old) {
		cached--;
		mapping_put(old);
	}
}

static COLD void ask_for_route(const struct rds_call *call, const struct rds_name *name,
			       struct course *way)
{
	UNDISTURBED_SCOPE;
	static _Atomic unsigned asked;
	struct answer answer;
	int error = ask_through_socket(
		call->fd, &(struct request){ .kind = REQUEST_ROUTE, .name = *name }, &answer);

	rds_plug_if_full(call);
	/* Out of descriptors, say. The node knows all ways, and reports what it cannot deliver. */
	way->route = error ? ROUTE_NODE : answer.reply.value;
	if (way->route == ROUTE_PEER)
		way->peer = board_find_peer(call->board, &name->address);
	if (way->route != ROUTE_SOCKET)
		return;
	if (++asked > SWEEP_PERIOD + cached / 2) {
		asked = 0;
		sweep(is_closed, 0);
	}
	way->destination = mapping_open(answer.parcel.fds[0], answer.reply.segment_offset, -1);
	if (way->destination) {
		if (answer.parcel.count > 1)
			mapping_keep_bell(way->destination, answer.parcel.fds[1]);
		add_to_cache(name, way->destination);
	} else {
		way->route = ROUTE_NODE;
	}
	parcel_close(&answer.parcel);
}

void route_find(const struct rds_call *call, const struct rds_name *name, struct course *way)
{
	*way = (struct course){ ROUTE_SOCKET, find_cached(call->socket->node_id, name) };
	if (way->destination)
		return;

	const struct board_peer *peer = board_find_peer(call->board, &name->address);

	/* A free entry may have been filled, for another address, since the search passed it. */
	if (!peer->map || !gid_equal(&peer->address, &name->address) || peer->has_moved_here)
		ask_for_route(call, name, way);
	else
		*way = (struct course){ ROUTE_PEER, .peer = peer };
}
