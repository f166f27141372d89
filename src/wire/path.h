/* The network-layer view of a packet: what a GRH, or RoCEv2's IP header, says. */
#pragma once

#include "base/base.h"

#include <infiniband/verbs.h>
#include <string.h>

#define GRH_SIZE 40
#define FLOW_LABEL_MASK 0xfffff
/* Where an IPv4 address lies in its mapped GID. */
#define GID_IPV4_OFFSET 12

/* The low bits of a traffic class. */
#define ECN_MASK 3
#define ECN_CAPABLE 2
#define ECN_MARKED 3

struct path {
	union ibv_gid source, destination;
	uint32_t flow_label;
	uint16_t source_lid, destination_lid; /* InfiniBand only */
	uint8_t traffic_class, hop_limit, service_level;
	bool has_grh; /* always, on RoCE */
	bool is_roce;
	bool is_local; /* the destination is on this host */
	bool is_multicast;
	uint8_t reserved; /* so that there is no padding, and paths compare as bytes */
};

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return a->global.interface_id == b->global.interface_id &&
	       a->global.subnet_prefix == b->global.subnet_prefix;
}

static inline bool gid_is_empty(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !gid->global.interface_id;
}

static inline bool gid_is_link_local(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

static inline bool path_equals(const struct path *a, const struct path *b)
{
	const size_t start = offsetof(struct path, flow_label);

	/* In pieces that the compiler compares in line. */
	return gid_equal(&a->source, &b->source) && gid_equal(&a->destination, &b->destination) &&
	       !memcmp((const char *)a + start, (const char *)b + start, sizeof(*a) - start);
}

bool gid_is_ipv4(const union ibv_gid *gid);
bool gid_is_ipv4_loopback(const union ibv_gid *gid);
bool gid_is_multicast(const union ibv_gid *gid);
bool path_is_ipv4(const struct path *path);
struct path path_reversed(const struct path *path);

/* The 40 bytes that open a UD receive. @length runs from the BTH to the end of the ICRC. */
void path_write_grh(const struct path *path, uint32_t length, uint8_t grh[GRH_SIZE]);
