/* What /proc/driver/rds/config holds. */
#pragma once

#include "config/field.h"

struct node_config {
	/* The socket half's. */
	uint32_t send_buffer, receive_buffer;
	uint32_t memory_budget;
	uint32_t spin_us;
	uint32_t node_idle_ms;

	/* The network half's. */
	uint32_t mtu, credits, receive_ring;
	uint32_t path_timeout_ms;
	uint32_t idle_disconnect_ms;
	uint32_t orphan_timeout_ms;
};

extern const struct node_config default_node_config;
extern const struct field node_config_keys[];
