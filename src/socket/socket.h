/*
 * An RDS socket is a descriptor and a segment of shared memory.
 *
 * The descriptor is one end of a Unix socket pair. The node holds the far end, and sees it hang up
 * when the last copy is closed. No message travels that way: it is there for poll() and its kin.
 * A byte from the far end makes it readable (bell.h), and a plug that the node leaves unread makes
 * it unwritable.
 *
 * The segment is mapped by the node, by each process that has the descriptor, and by each process
 * of this host that sends to the socket. It has all the state, so that fork() and exec() lose none.
 */
#pragma once

#include "base/refusal.h"
#include "socket/board.h"
#include "socket/lobby.h"

#include <linux/rds.h>

/* The limits of SO_SNDBUF and SO_RCVBUF as they read back, which is twice the room for payload. */
#define SEND_BUFFER_MIN 4608
#define RECEIVE_BUFFER_MIN 2304
#define BUFFER_MAX (8 << 20)

/* The descriptor's real SO_SNDBUF. A quarter of that, unread, makes it unwritable. */
#define DESCRIPTOR_BUFFER 32768
#define PLUG_SIZE (DESCRIPTOR_BUFFER / 4)

enum socket_rules {
	RULES_LINUX,   /* AF_RDS */
	RULES_OFFLOAD, /* PF_INET_OFFLOAD */
};

enum stall {
	STALL_NONE,
	STALL_BUFFER,
	STALL_BUDGET,
};

/* Those that programs count. The node adds them up. */
enum socket_tally {
	TALLY_SENT,
	TALLY_SENT_BYTES,
	TALLY_REFUSED_FULL,
	TALLY_REFUSED_STALLED,
	TALLY_STALLS,
	TALLY_RECEIVED,
	TALLY_RECEIVED_BYTES,
	TALLY_COUNT,
};

struct rds_name {
	union ibv_gid address; /* empty if there is none */
	uint32_t scope;
	uint16_t port;
};

struct socket_options {
	_Atomic uint32_t send_buffer, receive_buffer;
	_Atomic uint64_t send_timeout, receive_timeout; /* 0 for none */
	_Atomic bool monitors_congestion, reports_errors, allows_zerocopy;
	_Atomic int timestamp_option; /* the SO_TIMESTAMP* that is on, or 0 */
	_Atomic int transport;
	struct rds_rx_trace_so latency_points;
};

struct shared_socket {
	/* These are the node's to write. */
	uint64_t node_id, inode;
	uint32_t slot;
	enum socket_rules rules;
	struct rds_name name;
	_Atomic bool is_bound, is_networked, is_closed;
	/* The node hears when more than this waits to be read. */
	_Atomic uint32_t allowance;

	struct rds_name peer;
	struct socket_options options;
	_Atomic bool is_edge_triggered, seems_nonblocking, has_sleeper;

	_Atomic int error;
	/* Ports as RDS_CONG_MONITOR_MASK() has them: those that refused us, and now would not. */
	_Atomic uint64_t awaited_ports, relieved_ports;
	_Atomic bool relief_is_stale;

	alignas(CACHE_LINE) _Atomic uint64_t bell;
	_Atomic bool wants_bell;   /* rung by the node, for somebody who has no far end */
	struct lobby reader_lobby; /* for those that sleep beside the first */

	alignas(CACHE_LINE) _Atomic uint32_t stall; /* enum stall */
	_Atomic bool has_refused;		    /* a sender that does not wait in the lobby */
	struct lobby stall_lobby;

	alignas(CACHE_LINE) _Atomic uint32_t held; /* of the send buffer, by the node */
	/* Messages for this host go through the node as long as an earlier one may be there. */
	_Atomic uint64_t last_relayed; /* its ticket */
	struct lobby send_lobby;

	alignas(CACHE_LINE) _Atomic uint64_t last_read;
	_Atomic uint64_t tallies[TALLY_COUNT];

	struct queue received, sent;
	struct queue notices;	  /* struct rds_rdma_notify */
	struct queue completions; /* of MSG_ZEROCOPY: the record's cookie */

	struct refusal error_cause;
};

_Static_assert(sizeof(struct shared_socket) <= 4096, "an idle socket costs one page");

/* Empty messages count too, so that there is a limit to them. */
static inline uint32_t charge_for(uint32_t length)
{
	return length ?: 1;
}

static inline void tally(struct shared_socket *socket, enum socket_tally which, uint64_t amount)
{
	atomic_fetch_add_explicit(&socket->tallies[which], amount, memory_order_relaxed);
}

/* Whether the descriptor should be readable. */
static inline bool socket_has_news(const struct shared_socket *socket)
{
	return !queue_is_empty(&socket->received) || !queue_is_empty(&socket->notices) ||
	       !queue_is_empty(&socket->completions) || socket->relieved_ports || socket->error;
}

uint32_t socket_unacknowledged(const struct shared_socket *socket);

static inline bool socket_is_full(const struct shared_socket *socket)
{
	return socket_unacknowledged(socket) >= socket->options.send_buffer / 2;
}

/* For the record of a message that arrives now. */
uint64_t socket_arrival_time(const struct shared_socket *socket);
uint64_t wall_clock(void);

/* These return whether the node has to look at the socket. */
bool socket_stall(struct shared_socket *socket, enum stall cause);
bool socket_relieve(struct shared_socket *socket);
bool socket_after_arrival(struct shared_socket *socket);
bool socket_after_read(struct shared_socket *socket);

/* Has the node look at @socket. @fd is the descriptor of any socket of that node. */
void call_node(struct board *board, const struct shared_socket *socket, int fd);
