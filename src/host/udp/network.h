/*
 * A process's place on the interfaces of --net: it shares their port 4791 with the other processes
 * of the fabric, passes on what is theirs, and follows the interfaces' state. All under the host's
 * lock.
 */
#pragma once

#include "config/settings.h"
#include "host/udp/link.h"
#include "host/udp/reception.h"
#include "host/udp/steering.h"

struct network {
	struct udp_owner owner;
	struct host *host;
	struct host_watch changes; /* rtnetlink */
	struct reception reception;
	/* Of the time that may go into looking for the owners of QP numbers. */
	uint64_t search_period_end, search_time;
	unsigned device_count;
	bool is_served[MAX_DEVICES];
	struct steering devices[MAX_DEVICES];
};

/* Sets host->network, if there is --net. The engine has started. */
int network_open(struct host *host, struct refusal *why);
void network_close(struct host *host);

/* This is nic_ops.change_group. */
int network_change_group(struct nic *nic, const union ibv_gid *group, bool is_member,
			 struct refusal *why);
