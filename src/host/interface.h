/* What the kernel says about this host's network interfaces. */
#pragma once

#include "nic/port.h"

/* In the order of a GID table: IPv4 before IPv6, then by interface, then by value. */
struct address_list {
	unsigned count;
	struct gid_entry at[PORT_GID_TABLE_SIZE];
};

/* Those of one interface, or of all if @ifindex is 0. False, with errno, if they cannot be had. */
bool interface_list_addresses(uint32_t ifindex, struct address_list *list);

/* All zero for an interface that is gone. */
struct interface_state {
	bool is_up;
	unsigned mtu;
	uint8_t mac[6];
};

bool interface_get_state(uint32_t ifindex, struct interface_state *state);
