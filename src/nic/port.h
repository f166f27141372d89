/* A port: addresses and counters. The engine serves any number; programs see each as a device. */
#pragma once

#include "base/refusal.h"
#include "nic/event.h"
#include "wire/path.h"

#define PORT_NUMBER 1
#define PORT_GID_TABLE_SIZE 256
#define FIRST_MULTICAST_LID 0xc000

struct gid_entry {
	union ibv_gid gid; /* all zero in an empty entry */
	enum ibv_gid_type type;
	uint32_t ifindex;
};

struct port_counters {
	uint64_t sent_packets, sent_bytes, received_packets, received_bytes;
	uint64_t events[EVENT_COUNTED_KINDS];
};

/* The environment fills in all but the counters. */
struct port {
	struct port_counters counters;
	bool is_roce;
	enum ibv_port_state state;
	enum ibv_mtu mtu;
	uint32_t ifindex;      /* of the interface that it speaks RoCEv2 on, or 0 */
	bool shuns_local_link; /* it reaches even this host by that interface */
	bool has_lost_gids;    /* by a rule: the program finds every entry empty */
	uint16_t lid;	       /* InfiniBand only */
	unsigned gid_count;    /* entries from here on are empty */
	struct gid_entry gids[PORT_GID_TABLE_SIZE];
};

/* A port's event that only rdma_cm reports: the interface has failed over to another. */
#define PORT_EVENT_FAILOVER ((enum ibv_event_type)31)

/* An entry as the program sees it. What is already connected goes by port->gids. */
static inline const struct gid_entry *port_gid(const struct port *port, unsigned index)
{
	static const struct gid_entry empty;

	return port->has_lost_gids ? &empty : &port->gids[index];
}

struct nic;

bool port_has_gid(const struct port *port, const union ibv_gid *gid);
/* The first that has it, or NULL. */
struct port *port_find_by_gid(const struct nic *nic, const union ibv_gid *gid);

/* Checks an address vector for use on @port. @name is what the program calls it: "ah_attr". */
int port_resolve_path(const struct nic *nic, const struct port *port, const char *name,
		      const struct ibv_ah_attr *vector, struct path *path, struct refusal *why);

static inline void count_sent(struct port *port, uint32_t packets, uint32_t bytes)
{
	port->counters.sent_packets += packets;
	port->counters.sent_bytes += bytes;
}

static inline void count_received(struct port *port, uint32_t packets, uint32_t bytes)
{
	port->counters.received_packets += packets;
	port->counters.received_bytes += bytes;
}

static inline unsigned mtu_shift_of(enum ibv_mtu mtu)
{
	return 8 + mtu - IBV_MTU_256;
}
