/* Addresses and ports: which are this host's, and which socket has them. */
#include "host/interface.h"
#include "host/system.h"
#include "node/node.h"

#include <stdlib.h>

/* Port 0 answers pings, and port 1 is the source of Linux's probes. */
#define FIRST_PORT 2
#define FIRST_EPHEMERAL_PORT 32768

static struct hash_table sockets_by_name, local_addresses;

bool names_init(void)
{
	return hash_table_init(&sockets_by_name, node.id) &&
	       hash_table_init(&local_addresses, node.id);
}

static struct hash_key key_of(const union ibv_gid *address, uint16_t port)
{
	return (struct hash_key){ address->global.subnet_prefix ^ port,
				  address->global.interface_id };
}

struct node_socket *names_find(const union ibv_gid *address, uint16_t port)
{
	for (struct hash_node *entry = hash_table_find(&sockets_by_name, key_of(address, port));
	     entry; entry = hash_table_find_next(entry)) {
		struct node_socket *socket = container_of(entry, struct node_socket, by_name);

		if (socket->shared->name.port == port)
			return socket;
	}
	return NULL;
}

static struct local_address *find_local(const union ibv_gid *address)
{
	struct hash_node *entry = hash_table_find(&local_addresses, key_of(address, 0));

	return entry ? container_of(entry, struct local_address, by_address) : NULL;
}

const uint64_t *sockets_stalled_ports(const union ibv_gid *address)
{
	static const uint64_t none[RDS_MAP_WORDS];
	const struct local_address *local = find_local(address);

	return local ? local->stalled_ports : none;
}

bool sockets_are_bound_to(const union ibv_gid *address)
{
	const struct local_address *local = find_local(address);

	return local && local->sockets;
}

/* Sets *@ifindex to 0 for another host's address. @scope picks among link-local ones. */
static int find_interface(const union ibv_gid *address, uint32_t scope, uint32_t *ifindex,
			  struct refusal *why)
{
	static struct address_list list;

	*ifindex = 0;
	if (gid_is_ipv4_loopback(address)) {
		*ifindex = if_nametoindex("lo");
		return *ifindex ? 0 : refuse_errno(why, "find the loopback interface");
	}
	if (!interface_list_addresses(scope, &list))
		return refuse_errno(why, "list the host's addresses");
	for (unsigned i = 0; i < list.count && !*ifindex; i++) {
		if (gid_equal(&list.at[i].gid, address))
			*ifindex = list.at[i].ifindex;
	}
	return 0;
}

int names_add_peer(const union ibv_gid *address, struct board_peer **peer, struct refusal *why)
{
	static uint32_t count;

	*peer = board_find_peer(node.board, address);
	if ((*peer)->map)
		return 0;
	if (count == MAX_PEERS)
		return refuse(why, ENOSPC,
			      "the RDS node has met %d other addresses, which is its limit",
			      MAX_PEERS);
	(*peer)->address = *address;
	(*peer)->map = ++count;
	return 0;
}

int names_route(const union ibv_gid *address, enum route *route, struct refusal *why)
{
	struct board_peer *peer = board_find_peer(node.board, address);
	uint32_t ifindex;
	int error;

	*route = peer->map && !peer->has_moved_here ? ROUTE_PEER : ROUTE_SOCKET;
	if (*route == ROUTE_PEER || sockets_are_bound_to(address) || gid_is_ipv4_loopback(address))
		return 0;
	error = find_interface(address, 0, &ifindex, why);
	if (error || ifindex)
		return error;
	*route = ROUTE_PEER;
	peer->has_moved_here = false;
	return names_add_peer(address, &peer, why);
}

static bool is_free(const union ibv_gid *address, uint16_t port)
{
	struct node_socket *holder = names_find(address, port);

	return !holder || socket_check_closed(holder);
}

static int choose_port(struct rds_name *name)
{
	static uint32_t next;
	const uint32_t range = 65536 - FIRST_EPHEMERAL_PORT;

	if (name->port)
		return name->port < FIRST_PORT		   ? EINVAL :
		       is_free(&name->address, name->port) ? 0 :
							     EADDRINUSE;
	/* A fresh node starts elsewhere, since answers to the last one's ports may still come. */
	for (uint32_t tries = 0; tries < range; tries++) {
		name->port = FIRST_EPHEMERAL_PORT + (node.id + next++) % range;
		if (is_free(&name->address, name->port))
			return 0;
	}
	return EADDRINUSE;
}

static void leave_interfaces(const struct interfaces *interfaces, unsigned count)
{
	while (count--)
		network_leave_interface(interfaces->names[count]);
}

/* All of the program's interfaces serve the socket, so that one can stand in for another. */
static int join_network(struct node_socket *socket, uint32_t ifindex, struct refusal *why)
{
	const struct interfaces *interfaces = &socket->interfaces;
	bool is_networked = false;

	for (unsigned i = 0; i < interfaces->count; i++)
		is_networked |= interfaces->indexes[i] == ifindex;
	for (unsigned i = 0; is_networked && i < interfaces->count; i++) {
		int error = node_use_interface(interfaces->names[i], why);

		if (error) {
			leave_interfaces(interfaces, i);
			return error;
		}
	}
	socket->shared->is_networked = is_networked;
	return 0;
}

static struct local_address *add_local(const union ibv_gid *address)
{
	struct local_address *local = find_local(address);
	struct board_peer *peer = board_find_peer(node.board, address);

	if (!local && (local = calloc(1, sizeof(*local))))
		hash_table_insert(&local_addresses, &local->by_address, key_of(address, 0));
	if (peer->map)
		peer->has_moved_here = true;
	return local;
}

int names_bind(struct node_socket *socket, const struct rds_name *wanted, struct refusal *why)
{
	struct rds_name name = *wanted;
	uint32_t ifindex;
	int error = socket->shared->is_bound ?
			    EINVAL :
			    find_interface(&name.address, name.scope, &ifindex, why);

	if (error)
		return error;
	if (!ifindex)
		return EADDRNOTAVAIL;
	socket->local = add_local(&name.address);
	if (!socket->local)
		return refuse_out_of_memory(why);
	error = choose_port(&name) ?: join_network(socket, ifindex, why);
	if (error)
		return error;
	socket->shared->name = name;
	socket->shared->is_bound = true;
	socket->local->sockets++;
	hash_table_insert(&sockets_by_name, &socket->by_name, key_of(&name.address, name.port));
	return 0;
}

void names_unbind(struct node_socket *socket)
{
	if (socket->shared->is_bound)
		socket->local->sockets--;
	hash_table_remove(&sockets_by_name, &socket->by_name);
}

void names_leave_network(struct node_socket *socket)
{
	if (socket->shared->is_networked)
		leave_interfaces(&socket->interfaces, socket->interfaces.count);
}
