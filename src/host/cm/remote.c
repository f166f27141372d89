#include "host/cm/remote.h"

#include "host/ports.h"
#include "host/system.h"

#include <unistd.h>

uint32_t remote_member(const union ibv_gid *address)
{
	struct hash_key key = { address->global.subnet_prefix, address->global.interface_id };

	return CM_REMOTE_MEMBER | (uint32_t)hash_of(key, 0);
}

struct cm_peer remote_peer(const struct udp_origin *origin)
{
	return (struct cm_peer){
		.path = { .source = origin->destination,
			  .destination = origin->source,
			  .traffic_class = origin->traffic_class & ~ECN_MASK,
			  .hop_limit = ROCE_HOP_LIMIT,
			  .has_grh = true,
			  .is_roce = true },
		.member = remote_member(&origin->source),
	};
}

/* Connecting a UDP socket looks up the route, and sends nothing. */
static bool ask_kernel(int fd, const struct gid_entry *source, const struct cm_address *destination,
		       union ibv_gid *chosen, int *mtu)
{
	union ip_sockaddr address = gid_to_sockaddr(&destination->ip, ROCE_UDP_PORT), from;
	bool is_ipv4 = address.any.sa_family == AF_INET;
	socklen_t size = sizeof(from), mtu_size = sizeof(*mtu);

	if (!is_ipv4)
		address.ipv6.sin6_scope_id = destination->scope;
	if (source) {
		from = gid_to_sockaddr(&source->gid, 0);
		if (setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &source->ifindex,
			       sizeof(source->ifindex)) ||
		    bind(fd, &from.any, sizeof(from)))
			return false;
	}
	return !connect(fd, &address.any, sizeof(address)) && !getsockname(fd, &from.any, &size) &&
	       gid_from_sockaddr(&from.any, chosen) &&
	       !getsockopt(fd, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_MTU : IPV6_MTU, mtu,
			   &mtu_size);
}

int remote_find_route(const struct attachment *source, const struct cm_address *destination,
		      struct ip_route *route, struct refusal *why)
{
	const struct port *ports = process_ports();
	struct cm_address from = address_wildcard(destination);
	int fd, mtu = 0, error = 0;

	if (!ports->ifindex)
		return refuse(why, EHOSTUNREACH,
			      "not an address of this host, and only --net reaches another");
	fd = socket(gid_is_ipv4(&destination->ip) ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC,
		    0);
	if (fd < 0)
		return refuse_errno(why, "open a socket");
	if (!ask_kernel(fd, source ? &ports[source->device].gids[source->gid_index] : NULL,
			destination, &from.ip, &mtu))
		error = refuse_errno(why, "find a route");
	close(fd);
	if (error)
		return error;
	if (!address_locate(&from, &route->source))
		return refuse(why, ENODEV,
			      "the route is from %s, on an interface that --net does not name",
			      address_ip_text(&from).text);
	route->mtu = MIN(mtu_within(mtu), ports[route->source.device].mtu);
	return 0;
}
