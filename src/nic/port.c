#include "nic/nic.h"

bool port_has_gid(const struct port *port, const union ibv_gid *gid)
{
	for (unsigned i = 0; i < port->gid_count; i++) {
		if (gid_equal(&port->gids[i].gid, gid))
			return true;
	}
	return false;
}

struct port *port_find_by_gid(const struct nic *nic, const union ibv_gid *gid)
{
	for (unsigned i = 0; i < nic->config.port_count; i++) {
		if (port_has_gid(&nic->config.ports[i], gid))
			return &nic->config.ports[i];
	}
	return NULL;
}

static bool is_local(const struct nic *nic, const struct path *path)
{
	/* All of 127/8 is this host, though only one address of it is in a table. */
	if (path->is_roce)
		return gid_is_ipv4_loopback(&path->destination) ||
		       port_find_by_gid(nic, &path->destination);
	for (unsigned i = 0; i < nic->config.port_count; i++) {
		if (nic->config.ports[i].lid == path->destination_lid)
			return true;
	}
	return false;
}

static int resolve_global_route(const struct port *port, const char *name,
				const struct ibv_global_route *route, struct path *path,
				struct refusal *why)
{
	if (route->sgid_index >= port->gid_count ||
	    gid_is_empty(&port_gid(port, route->sgid_index)->gid))
		return refuse(why, EINVAL,
			      "%s.grh.sgid_index %u is an empty entry of the GID table", name,
			      route->sgid_index);
	if (port->is_roce && gid_is_empty(&route->dgid))
		return refuse(why, EINVAL, "%s.grh.dgid is all zeros", name);

	path->source = port->gids[route->sgid_index].gid;
	path->destination = route->dgid;
	path->flow_label = route->flow_label & FLOW_LABEL_MASK;
	path->traffic_class = route->traffic_class;
	path->hop_limit = route->hop_limit;
	path->has_grh = true;
	return 0;
}

int port_resolve_path(const struct nic *nic, const struct port *port, const char *name,
		      const struct ibv_ah_attr *vector, struct path *path, struct refusal *why)
{
	if (port->is_roce && !vector->is_global)
		return refuse(why, EINVAL, "%s.is_global must be 1 on RoCE", name);
	if (vector->port_num != PORT_NUMBER)
		return refuse(why, EINVAL, "%s.port_num is %u, and the only port is %d", name,
			      vector->port_num, PORT_NUMBER);

	*path = (struct path){ 0 };
	if (vector->is_global) {
		int error = resolve_global_route(port, name, &vector->grh, path, why);

		if (error)
			return error;
	}
	path->is_roce = port->is_roce;
	path->service_level = vector->sl & 0xf;
	if (port->is_roce) {
		path->is_multicast = gid_is_multicast(&path->destination);
	} else {
		path->source_lid = port->lid;
		path->destination_lid = vector->dlid;
		path->is_multicast = vector->dlid >= FIRST_MULTICAST_LID;
	}
	path->is_local = !port->shuns_local_link && is_local(nic, path);
	return 0;
}
