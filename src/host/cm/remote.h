/* The connection manager's dealings with other hosts. */
#pragma once

#include "cm/cm.h"
#include "host/cm/address.h"
#include "host/udp/link.h"

/* A communication ID begins with the block of QP numbers that is its process's address. */
#define ID_RANDOM_BITS (32 - 24 + QPN_BLOCK_SHIFT)

static inline uint32_t member_of_id(uint32_t id)
{
	return id >> ID_RANDOM_BITS << QPN_BLOCK_SHIFT;
}

/* The one member that stands for all the processes of the host at @address. */
uint32_t remote_member(const union ibv_gid *address);
/* The way back to where a MAD came from. */
struct cm_peer remote_peer(const struct udp_origin *origin);

struct ip_route {
	struct attachment source;
	enum ibv_mtu mtu;
};

/* What the routing table says. @source is NULL if any address of any device will do. */
int remote_find_route(const struct attachment *source, const struct cm_address *destination,
		      struct ip_route *route, struct refusal *why);
