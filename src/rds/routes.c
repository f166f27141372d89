/*
 * The ways to a peer: from any of our addresses to any that it has told us of. Nothing says which
 * pairs the network joins, so they are tried in the order of their promise.
 */
#include "rds/connection.h"

#define ROUTES_MAX 64
/* Addresses that agree this far are taken to be on one link. */
#define IPV4_LINK_BYTES 15
#define IPV6_LINK_BYTES 8

struct ranking {
	unsigned count;
	struct rds_route routes[ROUTES_MAX];
	unsigned demerits[ROUTES_MAX];
};

bool route_is_up(const struct rds_route *route)
{
	return route->port->state == IBV_PORT_ACTIVE && port_has_gid(route->port, &route->local);
}

bool route_equal(const struct rds_route *a, const struct rds_route *b)
{
	return gid_equal(&a->local, &b->local) && gid_equal(&a->remote, &b->remote);
}

/* A link-local address means nothing on another link, so it has no alternates and is none. */
static bool can_stand_in(const struct gid_entry *entry, const union ibv_gid *address)
{
	if (entry->type != IBV_GID_TYPE_ROCE_V2 || gid_is_empty(&entry->gid))
		return false;
	return gid_equal(&entry->gid, address) ||
	       (gid_is_ipv4(&entry->gid) == gid_is_ipv4(address) &&
		!gid_is_link_local(&entry->gid) && !gid_is_link_local(address));
}

unsigned routes_list_addresses(const struct rds_connection *connection,
			       union ibv_gid addresses[ALTERNATES_MAX])
{
	const struct nic_config *nic = &connection->rds->nic->config;
	unsigned listed = 0;

	for (const struct port *port = nic->ports; port < nic->ports + nic->port_count; port++) {
		for (unsigned i = 0; i < port->gid_count && listed < ALTERNATES_MAX; i++) {
			if (can_stand_in(&port->gids[i], &connection->local))
				addresses[listed++] = port->gids[i].gid;
		}
	}
	return listed;
}

/* In order of weight: it joins two links; it has an end of the failed route; it is a detour. */
static unsigned demerit_of(const struct rds_connection *connection, const struct rds_route *route)
{
	const struct rds_route *last = &connection->last_route;
	unsigned detours = !gid_equal(&route->local, &connection->local) +
			   !gid_equal(&route->remote, &connection->remote);
	unsigned suspects =
		gid_equal(&route->local, &last->local) + gid_equal(&route->remote, &last->remote);
	bool is_far = memcmp(route->local.raw, route->remote.raw,
			     gid_is_ipv4(&route->local) ? IPV4_LINK_BYTES : IPV6_LINK_BYTES) != 0;

	if (is_far && detours && suspects < 2)
		return 9 + 3 * suspects + detours;
	/* One that has done nothing wrong stays, since the direct one may still be dead. */
	if (!connection->suspects_last_route)
		return suspects == 2 ? 0 : 1 + detours;
	return 3 * suspects + detours;
}

static void rank(struct ranking *ranking, const struct rds_connection *connection,
		 struct rds_route route)
{
	unsigned demerit = demerit_of(connection, &route), place = ranking->count;

	if (place == ROUTES_MAX && ranking->demerits[--place] <= demerit)
		return;
	ranking->count = place + 1;
	for (; place && ranking->demerits[place - 1] > demerit; place--) {
		ranking->routes[place] = ranking->routes[place - 1];
		ranking->demerits[place] = ranking->demerits[place - 1];
	}
	ranking->routes[place] = route;
	ranking->demerits[place] = demerit;
}

unsigned routes_choose(const struct rds_connection *connection, unsigned skip,
		       struct rds_route *route)
{
	union ibv_gid addresses[ALTERNATES_MAX];
	unsigned address_count = routes_list_addresses(connection, addresses);
	struct ranking ranking;

	ranking.count = 0;
	for (const union ibv_gid *local = addresses; local < addresses + address_count; local++) {
		struct port *port = port_find_by_gid(connection->rds->nic, local);

		if (port->state != IBV_PORT_ACTIVE)
			continue;
		rank(&ranking, connection, (struct rds_route){ port, *local, connection->remote });
		for (unsigned i = 0; i < connection->alternate_count; i++)
			rank(&ranking, connection,
			     (struct rds_route){ port, *local, connection->alternates[i] });
	}
	if (ranking.count)
		*route = ranking.routes[skip % ranking.count];
	return ranking.count;
}
