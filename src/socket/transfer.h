/*
 * RDMA between sockets. Only a program touches its own memory: once it asks for RDMA, a thread of
 * ours in it, the agent, copies through a window that it shares with the node. That works wherever
 * cross-process copies are refused, and lets nobody at memory that has not been offered.
 */
#pragma once

#include "socket/socket.h"

/*
 * The annex of a message that has an RDMA operation. After it come the bytes of a WRITE, or else
 * the struct rds_iovec that say where the answer goes.
 */
struct transfer_order {
	enum transfer_kind kind;
	uint32_t key;
	uint64_t offset;
	uint32_t length, piece_count;
	uint64_t flags, token;
	uint64_t agent;
	struct atomic_operands operands;
};

/* One errand at a time. The node writes it and counts it as asked, and the agent as done. */
struct shared_agent {
	pthread_mutex_t life; /* the agent holds it */
	_Atomic bool has_started;
	_Atomic uint32_t asked, done;
	struct lobby asked_lobby, done_lobby;

	enum transfer_kind kind; /* a WRITE is from the window, and a READ into it */
	uint64_t address;
	uint32_t length;
	struct atomic_operands operands;
	bool has_failed;

	alignas(CACHE_LINE) uint8_t window[RDS_MESSAGE_MAX];
};
