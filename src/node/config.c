#include "node/config.h"

#include "socket/socket.h"

#define AT(member) offsetof(struct node_config, member)
#define DAY_MS (24 * 60 * 60 * 1000)

const struct node_config default_node_config = {
	.send_buffer = 212992,
	.receive_buffer = 212992,
	.memory_budget = 256 << 20,
	.spin_us = 50,
	.node_idle_ms = 1000,

	.mtu = 32768,
	.credits = 32,
	.receive_ring = 128,
	.path_timeout_ms = 400,
	.idle_disconnect_ms = 60000,
	.orphan_timeout_ms = 60000,
};

const struct field node_config_keys[] = {
	{ "send-buffer", "SO_SNDBUF of a new socket", FIELD_NUMBER, AT(send_buffer),
	  SEND_BUFFER_MIN, BUFFER_MAX },
	{ "receive-buffer", "SO_RCVBUF of a new socket", FIELD_NUMBER, AT(receive_buffer),
	  RECEIVE_BUFFER_MIN, BUFFER_MAX },
	{ "memory-budget", "unread bytes at which the least recently read ports are stalled",
	  FIELD_NUMBER, AT(memory_budget), 4096, UINT32_MAX },
	{ "spin", "microseconds that a blocking call or the node spins before it sleeps",
	  FIELD_NUMBER, AT(spin_us), 0, 100000 },
	{ "node-idle", "milliseconds without sockets or messages after which the node leaves",
	  FIELD_NUMBER, AT(node_idle_ms), 1, DAY_MS },

	{ "mtu", "bytes in the largest SEND to another node, headers included", FIELD_NUMBER,
	  AT(mtu), 256, 65536 },
	{ "credits", "SENDs that may be on their way on a connection, in each direction",
	  FIELD_NUMBER, AT(credits), 1, 1024 },
	{ "receive-ring", "buffers in the shared receive queue", FIELD_NUMBER, AT(receive_ring), 1,
	  16384 },
	{ "path-timeout", "milliseconds of silence after which another path is tried", FIELD_NUMBER,
	  AT(path_timeout_ms), 10, DAY_MS },
	{ "idle-disconnect", "milliseconds without traffic after which a connection is dropped",
	  FIELD_NUMBER, AT(idle_disconnect_ms), 1, DAY_MS },
	{ "orphan-timeout",
	  "milliseconds for which a closed socket's messages wait for a dead peer", FIELD_NUMBER,
	  AT(orphan_timeout_ms), 1, DAY_MS },
	{ NULL },
};
