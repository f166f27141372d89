/*
 * Messages, as sockets and the protocol pass them to each other. Addresses are GIDs, with IPv4
 * mapped into IPv6. Ports are in host order.
 */
#pragma once

#include "base/list.h"
#include "wire/path.h"

#define RDS_MESSAGE_MAX (1 << 20)
/* One bit for each port: port N is bit N % 64 of word N / 64. */
#define RDS_MAP_WORDS (65536 / 64)

struct envelope {
	union ibv_gid source, destination;
	uint16_t source_port, destination_port;
	uint32_t length;
	/* What the receiver gets as RDS_CMSG_RDMA_DEST, or 0: a key, and above it an offset. */
	uint64_t cookie;
	/* The key that this message's RDMA operation used, or 0. Its arrival ends a single use. */
	uint32_t used_key;
};

enum transfer_kind {
	TRANSFER_NONE,
	TRANSFER_WRITE,
	TRANSFER_READ,
	TRANSFER_FETCH_ADD,
	TRANSFER_COMPARE_SWAP,
};

/* Masked, as Linux has them. For an addition, a bit in swap_add_mask ends a field: no carry. */
struct atomic_operands {
	uint64_t swap_add, swap_add_mask, compare, compare_mask;
};

/* The RDMA operation that goes before a message. */
struct rds_transfer {
	enum transfer_kind kind;
	uint32_t key;
	uint64_t offset; /* in the region */
	uint32_t length; /* up to RDS_MESSAGE_MAX; 8 for an atomic */
	bool is_fenced;	 /* the message waits for the answer */
	bool is_silent;	 /* RDS_RDMA_SILENT */
	struct atomic_operands operands;
	/* The node's own memory, which stays put: what a WRITE writes, or room for the answer. */
	void *data;
};

/* A message for another host. The protocol has it from rds_send() until it says that it is over. */
struct outgoing {
	struct envelope envelope;
	/* In the sender's queue, from where it may move: so it is looked up at each use. */
	const void *payload;
	struct rds_transfer *transfer; /* or NULL */
	bool is_orphan;		       /* its socket has been closed */
	bool is_urgent; /* its socket's buffer is half full, so ask for an acknowledgement now */

	/* The protocol's, and zero at first. */
	bool is_pong;
	uint8_t stage; /* of its transfer */
	struct list link;
	struct rds_connection *connection;
	uint64_t sequence; /* from when it is first sent */
	uint64_t orphaned_at;
};

struct connection_report {
	union ibv_gid local, remote;	       /* as sockets name them */
	union ibv_gid path_local, path_remote; /* those in use, which a failover changes */
	const char *state;		       /* "up", "connecting", or another word */
	const char *obstacle;		       /* why it is not up yet, in a word, or "none" */
	bool is_up, is_connecting;
	uint64_t next_sent, next_expected; /* sequence numbers */
	uint32_t queued, unacknowledged;   /* messages */
	uint32_t mtu, send_depth, receive_depth;
};
