/* Socket addresses, and the calls that set and tell them. */
#include "preload/rds/rds.h"
#include "wire/ip_address.h"

/* What Linux answers to an address that is not a host's, by the call. */
static const struct objection {
	int to_family, to_ipv4_any, to_ipv6;
} objections[] = {
	[NAME_TO_BIND] = { EINVAL, EINVAL, EINVAL },
	[NAME_TO_CONNECT] = { EAFNOSUPPORT, EDESTADDRREQ, EPROTOTYPE },
	[NAME_TO_SEND] = { EINVAL, EINVAL, EINVAL },
};

int name_from_user(const void *address, socklen_t length, enum name_use use, struct rds_name *name)
{
	const struct objection *objection = &objections[use];
	union ip_sockaddr given = { .ipv6 = { 0 } };

	if (length < sizeof(sa_family_t) || length > sizeof(struct sockaddr_storage))
		return -EINVAL;
	if (user_copy(&given, address, MIN(length, sizeof(given))))
		return -EFAULT;
	*name = (struct rds_name){ .port = be16toh(given.ipv4.sin_port) };
	if (!gid_from_sockaddr(&given.any, &name->address))
		return -objection->to_family;

	bool is_ipv6 = given.any.sa_family == AF_INET6;

	if (length < (is_ipv6 ? sizeof(given.ipv6) : sizeof(given.ipv4)))
		return -EINVAL;
	if (gid_is_ipv4(&name->address)) {
		in_addr_t ipv4 = be32toh((uint32_t)(name->address.global.interface_id >> 32));

		if (ipv4 == INADDR_ANY)
			return -(is_ipv6 ? objection->to_ipv6 : objection->to_ipv4_any);
		if (ipv4 == INADDR_BROADCAST || IN_MULTICAST(ipv4))
			return -(is_ipv6 ? objection->to_ipv6 : EINVAL);
	} else if (gid_is_empty(&name->address) || gid_is_multicast(&name->address)) {
		return -objection->to_ipv6;
	} else if (gid_is_link_local(&name->address)) {
		name->scope = given.ipv6.sin6_scope_id;
		return name->scope ? 0 : -EINVAL;
	}
	return 0;
}

static int give_address(const union ip_sockaddr *ours, void *address, socklen_t *length)
{
	socklen_t size = ours->any.sa_family == AF_INET6 ? sizeof(ours->ipv6) : sizeof(ours->ipv4);
	socklen_t room = *length;

	if ((int)room < 0)
		return -EINVAL;
	*length = size;
	return user_copy(address, ours, MIN(room, size));
}

int name_to_user(const struct rds_name *name, void *address, socklen_t *length)
{
	union ip_sockaddr ours = gid_to_sockaddr(&name->address, name->port);

	if (ours.any.sa_family == AF_INET6)
		ours.ipv6.sin6_scope_id = name->scope;
	return give_address(&ours, address, length);
}

int rds_bind(const struct rds_call *call, const struct sockaddr *address, socklen_t length)
{
	struct request request = { .kind = REQUEST_BIND };

	return name_from_user(address, length, NAME_TO_BIND, &request.name) ?:
		       rds_tell(call, "bind", &request);
}

int rds_connect(const struct rds_call *call, const struct sockaddr *address, socklen_t length)
{
	struct rds_name name;
	int error = name_from_user(address, length, NAME_TO_CONNECT, &name);

	if (!error)
		call->socket->peer = name;
	return error;
}

int rds_get_name(const struct rds_call *call, bool of_peer, struct sockaddr *address,
		 socklen_t *length)
{
	const struct shared_socket *socket = call->socket;
	bool is_connected = !gid_is_empty(&socket->peer.address);
	/* An unbound socket has no address, and the family of its peer if it has one. */
	union ip_sockaddr none = { .ipv6 = { 0 } };
	socklen_t room;
	int error;

	if (of_peer && !is_connected)
		return -ENOTCONN;
	if (user_copy(&room, length, sizeof(room)))
		return -EFAULT;
	if (is_connected)
		none.any.sa_family = gid_is_ipv4(&socket->peer.address) ? AF_INET : AF_INET6;
	if (of_peer || socket->is_bound)
		error = name_to_user(of_peer ? &socket->peer : &socket->name, address, &room);
	else
		error = give_address(&none, address, &room);
	return error ?: user_copy(length, &room, sizeof(room));
}
