/* Address handles, and the way back to the sender of a datagram. */
#include "preload/verbs/objects.h"
#include "wire/ip_address.h"

#include <arpa/inet.h>
#include <netinet/ip.h>

static const struct object_type ah_type = {
	.noun = "AH",
	.create_verb = "ibv_create_ah",
	.destroy_verb = "ibv_destroy_ah",
	.handle_offset = offsetof(struct verbs_ah, ibv.handle),
};

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	const struct context *context = to_context(pd->context);
	struct verbs_ah *ah = object_new(pd->context, &ah_type, sizeof(*ah));
	struct refusal why;
	int error = object_create(
		ah, &why,
		port_resolve_path(context->nic, context->port, "ah_attr", attr, &ah->path, &why),
		pd_object(pd));

	if (error)
		return verb_failed_null(error, &why, "ibv_create_ah(PD %#x)", pd->handle);
	ah->ibv.context = pd->context;
	ah->ibv.pd = pd;
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return object_destroy(&to_ah(ah)->object);
}

/* The inverse of path_write_grh(): an IPv4 header comes after 20 bytes of zeros. */
static bool read_grh(const void *bytes, struct path *path)
{
	struct ibv_grh grh;
	struct iphdr ip;
	uint32_t first_word;

	memcpy(&grh, bytes, sizeof(grh));
	memcpy(&ip, (const char *)bytes + GRH_SIZE - sizeof(ip), sizeof(ip));
	first_word = be32toh(grh.version_tclass_flow);
	if (first_word >> 28 == 6)
		*path = (struct path){
			.source = grh.sgid,
			.destination = grh.dgid,
			.flow_label = first_word & FLOW_LABEL_MASK,
			.traffic_class = (uint8_t)(first_word >> 20),
			.hop_limit = grh.hop_limit,
		};
	else if (ip.version == 4)
		*path = (struct path){
			.source = gid_of_ipv4(ip.saddr),
			.destination = gid_of_ipv4(ip.daddr),
			.traffic_class = ip.tos,
			.hop_limit = ip.ttl,
		};
	else
		return false;
	return true;
}

static int route_back(const struct port *port, const struct ibv_grh *grh,
		      struct ibv_global_route *route, struct refusal *why)
{
	char text[INET6_ADDRSTRLEN];
	struct path path;

	if (!grh || !read_grh(grh, &path))
		return refuse(why, EINVAL, "grh is not the first 40 bytes of a UD receive");
	*route = (struct ibv_global_route){
		.dgid = path.source,
		.flow_label = path.flow_label,
		.hop_limit = path.hop_limit,
		.traffic_class = path.traffic_class,
	};
	/* From the end, since a RoCE v2 entry follows its v1 twin. */
	for (unsigned i = port->gid_count; i--;) {
		route->sgid_index = (uint8_t)i;
		if (gid_equal(&port->gids[i].gid, &path.destination))
			return 0;
	}
	return refuse(why, EINVAL, "the datagram was sent to %s, which is no GID of this port",
		      inet_ntop(AF_INET6, &path.destination, text, sizeof(text)));
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct refusal why;
	int error = 0;

	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.is_global = !!(wc->wc_flags & IBV_WC_GRH),
		.port_num = port,
	};
	if (attr->is_global)
		error = route_back(to_context(context)->port, grh, &attr->grh, &why);
	return verb_result(error, &why, "ibv_init_ah_from_wc(QP %#x)", wc->qp_num) ? -1 : 0;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr))
		return NULL;
	return ibv_create_ah(pd, &attr);
}
