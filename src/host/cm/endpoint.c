/* An endpoint up to its handshake: options, binding, resolving, and multicast. */
#include "host/cm/endpoint.h"

#include "host/cm/remote.h"
#include "host/explain/explain.h"
#include "wire/packet.h"

#define RDMA_CM_QKEY 0x01234567
#define IPOIB_QKEY 0x0b1b
#define ACK_TIMEOUT_MAX 31

int endpoint_init(struct endpoint *endpoint, struct cm_service *service,
		  const struct endpoint_ops *ops, unsigned space, enum ibv_qp_type qp_type,
		  struct refusal *why)
{
	if (port_space_index(space) < 0)
		return refuse(why, EINVAL, "port space %#x is not RDMA_PS_TCP, UDP, IB or IPOIB",
			      space);
	if (space != PORT_SPACE_IB)
		qp_type = space == PORT_SPACE_TCP ? IBV_QPT_RC : IBV_QPT_UD;
	*endpoint = (struct endpoint){
		.service = service,
		.ops = ops,
		.space = space,
		.qp_type = qp_type,
		.qkey = space == PORT_SPACE_IPOIB ? IPOIB_QKEY : RDMA_CM_QKEY,
	};
	return 0;
}

void endpoint_destroy(struct endpoint *endpoint)
{
	if (endpoint->had_false_alarm && endpoint->connection->state == CM_ESTABLISHED)
		explain_call("rdma_destroy_id(%s): the connection was still up; an UNREACHABLE "
			     "after ESTABLISHED does not end it",
			     address_text(&endpoint->remote).text);
	if (endpoint->connection)
		cm_release(endpoint->connection);
	binding_remove(&endpoint->service->bindings, &endpoint->binding);
}

static int refuse_state(const struct endpoint *endpoint, struct refusal *why)
{
	static const char *const descriptions[] = {
		[ENDPOINT_IDLE] =
			"has no address yet: rdma_bind_addr or rdma_resolve_addr comes first",
		[ENDPOINT_BOUND] = "is bound, and has resolved no address",
		[ENDPOINT_LISTENING] = "is listening",
		[ENDPOINT_ADDRESS_RESOLVED] = "has resolved an address, but no route",
		[ENDPOINT_ROUTE_RESOLVED] = "has resolved a route, but has no connection",
		[ENDPOINT_CONNECTING] = "has been used for a connection, and serves only that one",
	};

	return refuse(why, EINVAL, "the ID %s", descriptions[endpoint->state]);
}

int endpoint_expect(const struct endpoint *endpoint, enum endpoint_state state, struct refusal *why)
{
	return endpoint->state == state ? 0 : refuse_state(endpoint, why);
}

int endpoint_set_option(struct endpoint *endpoint, enum endpoint_option option, int value,
			struct refusal *why)
{
	switch (option) {
	case ENDPOINT_TYPE_OF_SERVICE:
		endpoint->type_of_service = value;
		endpoint->has_type_of_service = true;
		break;
	case ENDPOINT_REUSE_ADDRESS:
		if (endpoint->state != ENDPOINT_IDLE &&
		    (!value || endpoint->state == ENDPOINT_LISTENING))
			return refuse_state(endpoint, why);
		endpoint->binding.is_shared = value;
		break;
	case ENDPOINT_FAMILY_ONLY:
		if (endpoint->state > ENDPOINT_BOUND)
			return refuse_state(endpoint, why);
		endpoint->binding.is_family_only = value;
		endpoint->has_family_option = true;
		break;
	case ENDPOINT_ACK_TIMEOUT:
		if (endpoint->qp_type != IBV_QPT_RC && endpoint->qp_type != IBV_QPT_XRC_SEND)
			return refuse(why, EINVAL, "only RC and XRC send QPs have an ACK timeout");
		if (value > ACK_TIMEOUT_MAX)
			return refuse(why, EINVAL, "an ACK timeout of %d is above %d", value,
				      ACK_TIMEOUT_MAX);
		endpoint->ack_timeout = value;
		endpoint->has_ack_timeout = true;
		break;
	}
	return 0;
}

static void attach(struct endpoint *endpoint, struct attachment attachment)
{
	endpoint->has_device = true;
	endpoint->attachment = attachment;
	endpoint->path = path_from(attachment);
}

int endpoint_bind(struct endpoint *endpoint, const struct cm_address *address, struct refusal *why)
{
	struct binding *binding = &endpoint->binding;
	bool is_wildcard = address_is_wildcard(address);
	struct attachment attachment;
	int error = endpoint_expect(endpoint, ENDPOINT_IDLE, why);

	if (error)
		return error;
	if (address->family == AF_UNSPEC)
		return refuse(why, EAFNOSUPPORT, "the address has no family");
	if (!is_wildcard && !address_locate(address, &attachment))
		return refuse(why, EADDRNOTAVAIL, "%s is not an address of %s",
			      address_text(address).text,
			      process_ports()->ifindex ? "an interface that --net names" :
							 "this host");
	binding->address = *address;
	if (!endpoint->has_family_option)
		binding->is_family_only = address_protocol(address) == AF_INET;
	error = binding_add(&endpoint->service->bindings, binding, why);
	if (error)
		return error;
	if (!is_wildcard)
		attach(endpoint, attachment);
	endpoint->local = binding->address;
	endpoint->state = ENDPOINT_BOUND;
	return 0;
}

static int bind_anywhere(struct endpoint *endpoint, const struct cm_address *like,
			 struct refusal *why)
{
	struct cm_address wildcard = address_wildcard(like);

	wildcard.port = 0;
	return endpoint_bind(endpoint, &wildcard, why);
}

int endpoint_listen(struct endpoint *endpoint, struct refusal *why)
{
	struct cm_address ipv4 = { .family = AF_INET, .space = endpoint->space };
	int error = endpoint->state == ENDPOINT_IDLE ? bind_anywhere(endpoint, &ipv4, why) : 0;

	if (!error)
		error = endpoint_expect(endpoint, ENDPOINT_BOUND, why);
	if (!error)
		error = binding_listen(&endpoint->service->bindings, &endpoint->binding, why);
	if (!error)
		endpoint->state = ENDPOINT_LISTENING;
	return error;
}

static void report(struct endpoint *endpoint, enum endpoint_event_type type, int status)
{
	endpoint->ops->report(endpoint, &(struct endpoint_event){ .type = type, .status = status });
}

static int find_remote_path(struct endpoint *endpoint, const struct cm_address *destination,
			    struct refusal *why)
{
	struct ip_route route;
	int error = remote_find_route(endpoint->has_device ? &endpoint->attachment : NULL,
				      destination, &route, why);

	if (error)
		return error;
	if (!endpoint->has_device) {
		attach(endpoint, route.source);
		endpoint->local.ip = endpoint->path.source;
		endpoint->local.scope = destination->scope;
	}
	endpoint->path.destination = destination->ip;
	endpoint->mtu = route.mtu;
	return 0;
}

/* Without an address of its own, an endpoint talks from the one of this host that it talks to. */
static int find_path(struct endpoint *endpoint, const struct cm_address *destination,
		     struct refusal *why)
{
	bool is_group = address_is_multicast(destination);
	struct cm_address nearest = is_group ? address_loopback(destination) : *destination;
	struct attachment attachment;

	if (!address_locate(&nearest, &attachment))
		return find_remote_path(endpoint, destination, why);
	if (!endpoint->has_device) {
		attach(endpoint, attachment);
		endpoint->local.ip =
			is_group && process_ports()->ifindex ? endpoint->path.source : nearest.ip;
		endpoint->local.scope = nearest.scope;
	}
	if (is_group)
		path_set_group(&endpoint->path, destination);
	else
		path_set_destination(&endpoint->path, attachment);
	endpoint->mtu = MIN(process_ports()[attachment.device].mtu,
			    process_ports()[endpoint->attachment.device].mtu);
	return 0;
}

int endpoint_resolve_address(struct endpoint *endpoint, const struct cm_address *source,
			     const struct cm_address *destination, struct refusal *why)
{
	const struct cm_address *from =
		endpoint->state == ENDPOINT_IDLE ? source : &endpoint->local;
	struct cm_address to = *destination;
	int error;

	if (to.family == AF_UNSPEC)
		return refuse(why, EINVAL, "the destination has no family");
	if (from->family != AF_UNSPEC &&
	    (from->family != to.family ||
	     (!address_is_wildcard(from) && address_protocol(from) != address_protocol(&to))))
		return refuse(why, EINVAL, "source %s and destination %s are of different families",
			      address_text(from).text, address_text(&to).text);
	if (endpoint->state != ENDPOINT_IDLE)
		error = endpoint_expect(endpoint, ENDPOINT_BOUND, why);
	else if (source->family != AF_UNSPEC)
		error = endpoint_bind(endpoint, source, why);
	else
		error = bind_anywhere(endpoint, &to, why);
	if (error)
		return error;

	if (address_is_wildcard(&to))
		to.ip = endpoint->has_device ? endpoint->local.ip : address_loopback(&to).ip;
	error = find_path(endpoint, &to, why);
	if (error) {
		explain_call("rdma_resolve_addr(%s): ADDR_ERROR: %s", address_text(&to).text,
			     why->text);
		report(endpoint, ENDPOINT_EVENT_ADDRESS_ERROR, -error);
		return 0;
	}
	endpoint->remote = to;
	endpoint->state = ENDPOINT_ADDRESS_RESOLVED;
	report(endpoint, ENDPOINT_EVENT_ADDRESS_RESOLVED, 0);
	return 0;
}

static int follow_record(struct endpoint *endpoint, const struct ibv_path_record *record,
			 struct refusal *why)
{
	unsigned mtu = record->mtu & 0x3f;

	if (mtu < IBV_MTU_256 || mtu > endpoint->mtu)
		return refuse(why, EINVAL, "the path's MTU code %u is not one of the port's", mtu);
	if (memcmp(&record->dgid, &endpoint->path.destination, sizeof(record->dgid)) != 0)
		return refuse(why, EINVAL, "the path does not lead to the GID of %s",
			      address_text(&endpoint->remote).text);
	endpoint->mtu = mtu;
	endpoint->path.traffic_class = record->tclass;
	endpoint->path.service_level = be16toh(record->qosclass_sl) & 0xf;
	endpoint->path.flow_label = be32toh(record->flowlabel_hoplimit) >> 8 & FLOW_LABEL_MASK;
	return 0;
}

int endpoint_resolve_route(struct endpoint *endpoint, const struct ibv_path_record *record,
			   struct refusal *why)
{
	struct hash_key ports = { endpoint->local.port, endpoint->remote.port };
	int error = endpoint_expect(endpoint, ENDPOINT_ADDRESS_RESOLVED, why);

	if (error)
		return error;
	if (record) {
		error = follow_record(endpoint, record, why);
		if (error)
			return error;
	} else if (endpoint->path.is_roce) {
		endpoint->path.traffic_class = endpoint->type_of_service;
		endpoint->round_trip = endpoint->ack_timeout;
		endpoint->path.flow_label = hash_of(ports, 0) & FLOW_LABEL_MASK;
	}
	endpoint->state = ENDPOINT_ROUTE_RESOLVED;
	report(endpoint, ENDPOINT_EVENT_ROUTE_RESOLVED, 0);
	return 0;
}

/* On InfiniBand, joining the wildcard address asks the subnet for a new group. */
static struct cm_address new_group(struct endpoint *endpoint)
{
	struct cm_address group = { .family = AF_IB,
				    .ip.raw = { 0xff, 0x12, 0xa0, 0x1b, 0xff, 0xff } };
	struct host *host = endpoint->service->host;

	group.ip.global.interface_id = (uint64_t)host_random(host) << 32 | host_random(host);
	return group;
}

int endpoint_join(struct endpoint *endpoint, const struct cm_address *group,
		  struct endpoint_event *event, struct refusal *why)
{
	struct cm_address address = *group;
	struct path path;

	if (endpoint->qp_type != IBV_QPT_UD)
		return refuse(why, EINVAL, "only a UD ID can join a group: use RDMA_PS_UDP");
	if (endpoint->state != ENDPOINT_BOUND && endpoint->state != ENDPOINT_ADDRESS_RESOLVED)
		return refuse_state(endpoint, why);
	if (!endpoint->has_device)
		return refuse(why, EINVAL,
			      "the ID is bound to the wildcard address, so has no device");
	path = path_from(endpoint->attachment);
	if (!path.is_roce && address_is_wildcard(group))
		address = new_group(endpoint);
	if (!address_is_multicast(&address))
		return refuse(why, EINVAL, "%s is not a multicast address",
			      address_text(group).text);
	path_set_group(&path, &address);
	path.traffic_class = endpoint->type_of_service;
	*event = (struct endpoint_event){
		.type = ENDPOINT_EVENT_MULTICAST_JOIN,
		.terms = { .qpn = QPN_MULTICAST, .qkey = endpoint->qkey },
		.vector = path_address_vector(&path, endpoint->attachment),
	};
	return 0;
}
