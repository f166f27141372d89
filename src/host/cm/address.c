#include "host/cm/address.h"

#include "cm/hash_table.h"
#include "host/ports.h"
#include "wire/packet.h"

#include <arpa/inet.h>
#include <stdio.h>

#define MULTICAST_LIDS 0x3fff

/* The kernel's struct sockaddr_ib, which only librdmacm's headers declare. */
struct gid_sockaddr {
	sa_family_t family;
	__be16 pkey;
	__be32 flow_label;
	union ibv_gid gid;
	__be64 service_id, service_id_mask;
	uint64_t scope;
};

union any_sockaddr {
	sa_family_t family;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
	struct gid_sockaddr ib;
};

static const union ibv_gid ipv4_wildcard = { .raw = { [10] = 0xff, [11] = 0xff } };

int port_space_index(unsigned space)
{
	static const unsigned spaces[PORT_SPACES] = { PORT_SPACE_TCP, PORT_SPACE_UDP, PORT_SPACE_IB,
						      PORT_SPACE_IPOIB };

	for (int i = 0; i < PORT_SPACES; i++)
		if (spaces[i] == space)
			return i;
	return -1;
}

static size_t sockaddr_length(sa_family_t family)
{
	return family == AF_INET  ? sizeof(struct sockaddr_in) :
	       family == AF_INET6 ? sizeof(struct sockaddr_in6) :
	       family == AF_IB	  ? sizeof(struct gid_sockaddr) :
				    0;
}

static int read_gid_sockaddr(const struct gid_sockaddr *from, struct cm_address *address,
			     struct refusal *why)
{
	uint64_t service_id = be64toh(from->service_id & from->service_id_mask);

	address->ip = from->gid;
	address->port = (uint16_t)service_id;
	if (!(service_id >> 16))
		return 0;
	address->space = (uint16_t)(service_id >> 16);
	if (service_id >> 32 || port_space_index(address->space) < 0)
		return refuse(why, EINVAL, "service ID %#llx is in none of rdma_cm's port spaces",
			      (unsigned long long)service_id);
	return 0;
}

int address_from_sockaddr(const void *sockaddr, size_t length, enum port_space space,
			  struct cm_address *address, struct refusal *why)
{
	union any_sockaddr from = { 0 };

	memcpy(&from, sockaddr, MIN(length, sizeof(from)));
	*address = (struct cm_address){ .family = from.family, .space = space };
	if (from.family == AF_UNSPEC)
		return 0;
	if (!sockaddr_length(from.family))
		return refuse(why, EAFNOSUPPORT,
			      "address family %u is not AF_INET, AF_INET6 or AF_IB", from.family);
	if (length < sockaddr_length(from.family))
		return refuse(why, EINVAL, "%zu bytes are too few for an address of family %u",
			      length, from.family);
	if (from.family == AF_IB)
		return read_gid_sockaddr(&from.ib, address, why);
	if (from.family == AF_INET) {
		address->ip = ipv4_wildcard;
		memcpy(&address->ip.raw[GID_IPV4_OFFSET], &from.ipv4.sin_addr,
		       sizeof(struct in_addr));
		address->port = ntohs(from.ipv4.sin_port);
	} else {
		memcpy(&address->ip, &from.ipv6.sin6_addr, sizeof(address->ip));
		address->port = ntohs(from.ipv6.sin6_port);
		address->scope = from.ipv6.sin6_scope_id;
	}
	return 0;
}

size_t address_to_sockaddr(const struct cm_address *address, void *sockaddr, size_t room)
{
	union any_sockaddr to = { .ib.family = address->family };

	if (address->family == AF_INET) {
		to.ipv4.sin_port = htons(address->port);
		memcpy(&to.ipv4.sin_addr, &address->ip.raw[GID_IPV4_OFFSET],
		       sizeof(struct in_addr));
	} else if (address->family == AF_INET6) {
		to.ipv6.sin6_port = htons(address->port);
		memcpy(&to.ipv6.sin6_addr, &address->ip, sizeof(address->ip));
		to.ipv6.sin6_scope_id = address->scope;
	} else if (address->family == AF_IB) {
		to.ib.pkey = htobe16(DEFAULT_PKEY);
		to.ib.gid = address->ip;
		to.ib.service_id = htobe64(address_service_id(address));
		to.ib.service_id_mask = UINT64_MAX;
	}
	memcpy(sockaddr, &to, MIN(room, sizeof(to)));
	return sockaddr_length(address->family);
}

struct address_text address_ip_text(const struct cm_address *address)
{
	bool is_ipv4 = address->family == AF_INET;
	struct address_text result;

	inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &address->ip.raw[is_ipv4 ? GID_IPV4_OFFSET : 0],
		  result.text, sizeof(result.text));
	return result;
}

struct address_text address_text(const struct cm_address *address)
{
	struct address_text result;

	snprintf(result.text, sizeof(result.text),
		 address->family == AF_INET ? "%.*s:%u" : "[%.*s]:%u", INET6_ADDRSTRLEN,
		 address_ip_text(address).text, address->port);
	return result;
}

sa_family_t address_protocol(const struct cm_address *address)
{
	return address->family == AF_INET6 && gid_is_ipv4(&address->ip) ? AF_INET : address->family;
}

struct cm_address address_wildcard(const struct cm_address *like)
{
	struct cm_address wildcard = *like;

	wildcard.ip = address_protocol(like) == AF_INET ? ipv4_wildcard : (union ibv_gid){ 0 };
	return wildcard;
}

bool address_is_wildcard(const struct cm_address *address)
{
	struct cm_address wildcard = address_wildcard(address);

	return gid_equal(&address->ip, &wildcard.ip);
}

bool address_is_multicast(const struct cm_address *address)
{
	return gid_is_multicast(&address->ip);
}

struct cm_address address_loopback(const struct cm_address *like)
{
	struct cm_address loopback = address_wildcard(like);

	loopback.ip.raw[15] = 1;
	if (address_protocol(like) == AF_INET)
		loopback.ip.raw[GID_IPV4_OFFSET] = IN_LOOPBACKNET;
	else if (like->family == AF_IB)
		loopback.ip = process_ports()[0].gids[0].gid;
	return loopback;
}

unsigned request_ends(const struct cm_message *request, const struct path *path,
		      struct ends ends[REQUEST_READINGS])
{
	struct cm_address local = { AF_IB, request->service_id >> 16, request->service_id,
				    .ip = path->source };
	struct cm_address remote = { AF_IB, local.space, .ip = path->destination };
	/* Another host must not reach a listener on 127.0.0.1 by naming that in the header. */
	bool is_trusted = path->is_local || gid_equal(&path->source, &path->destination);
	struct cm_ip_header header;
	unsigned count = 0;

	if (request->service_id >> 32 || port_space_index(local.space) < 0)
		return 0;
	if (cm_ip_header_decode(request->private_data, &header) &&
	    (is_trusted || gid_equal(&header.destination, &path->source))) {
		sa_family_t family = gid_is_ipv4(&header.destination) ? AF_INET : AF_INET6;

		ends[count++] = (struct ends){
			{ family, local.space, local.port, .ip = header.destination },
			{ family, local.space, header.source_port, .ip = header.source },
		};
	}
	ends[count++] = (struct ends){ local, remote };
	return count;
}

static bool locate_gid(const union ibv_gid *gid, struct attachment *at)
{
	for (at->device = 0; at->device < process_settings()->devices; at->device++) {
		const struct port *port = &process_ports()[at->device];

		/* Of an address that is listed twice, the later entry is RoCE v2. */
		for (at->gid_index = port->gid_count; at->gid_index--;)
			if (gid_equal(&port->gids[at->gid_index].gid, gid))
				return true;
	}
	return false;
}

bool address_locate(const struct cm_address *address, struct attachment *attachment)
{
	bool is_found = address->family == AF_IB ?
				locate_gid(&address->ip, attachment) :
				device_find_address(&address->ip, &attachment->device,
						    &attachment->gid_index);

	return is_found && !process_ports()[attachment->device].has_lost_gids;
}

struct path path_from(struct attachment source)
{
	const struct port *port = &process_ports()[source.device];

	return (struct path){
		.source = port->gids[source.gid_index].gid,
		.source_lid = port->lid,
		.hop_limit = port->is_roce ? ROCE_HOP_LIMIT : 0,
		.has_grh = port->is_roce,
		.is_roce = port->is_roce,
	};
}

void path_set_destination(struct path *path, struct attachment destination)
{
	struct path back = path_from(destination);

	path->destination = back.source;
	path->destination_lid = back.source_lid;
	path->is_local = !process_ports()->shuns_local_link;
}

/* RFC 4391's mapping, with the signature by which Linux tells rdma_cm's groups from IPoIB's. */
static union ibv_gid infiniband_group(const struct cm_address *address)
{
	static const uint8_t assigned_by_subnet[] = { 0xa0, 0x1b };
	bool is_ipv4 = address_protocol(address) == AF_INET;
	union ibv_gid group = { .raw = { 0xff, 0x12, is_ipv4 ? 0x40 : 0x60, 0x1b, 0xff, 0xff } };
	size_t kept = is_ipv4 ? GID_IPV4_OFFSET : 6;

	if (address->family == AF_IB ||
	    !memcmp(&address->ip.raw[2], assigned_by_subnet, sizeof(assigned_by_subnet)))
		return address->ip;
	memcpy(&group.raw[kept], &address->ip.raw[kept], sizeof(group) - kept);
	if (is_ipv4)
		group.raw[GID_IPV4_OFFSET] &= 0x0f;
	if (address->space == PORT_SPACE_UDP)
		group.raw[7] = 1;
	return group;
}

void path_set_group(struct path *path, const struct cm_address *address)
{
	path->has_grh = path->is_multicast = true;
	path->destination = path->is_roce ? address->ip : infiniband_group(address);
	if (!path->is_roce) {
		/* Every process must come to the same LID. */
		struct hash_key key = { path->destination.global.subnet_prefix,
					path->destination.global.interface_id };

		path->destination_lid = FIRST_MULTICAST_LID + hash_of(key, 0) % MULTICAST_LIDS;
	}
}

struct ibv_ah_attr path_address_vector(const struct path *path, struct attachment source)
{
	struct ibv_ah_attr vector = {
		.dlid = path->destination_lid,
		.sl = path->service_level,
		.is_global = path->has_grh,
		.port_num = PORT_NUMBER,
	};

	if (path->has_grh)
		vector.grh = (struct ibv_global_route){
			.dgid = path->destination,
			.flow_label = path->flow_label,
			.sgid_index = source.gid_index,
			.hop_limit = path->hop_limit,
			.traffic_class = path->traffic_class,
		};
	return vector;
}
