/*
 * The RDS protocol between hosts, free of I/O. It is a client of the engine like any verbs program:
 * it posts to its own QPs and polls its own CQ. The connection manager, the time and the sockets
 * are the environment's.
 *
 * A *connection* joins two addresses, and holds the messages and their sequence numbers. It
 * outlives any number of *sessions*: a data QP and a control QP over one route, made when there is
 * something to send, and dropped on error or inactivity.
 *
 * The environment calls rds_poll() after any other call, after the engine has run, and by
 * rds_deadline(). No operation of the environment calls back.
 */
#pragma once

#include "cm/hash_table.h"
#include "nic/nic.h"
#include "rds/counters.h"
#include "rds/message.h"
#include "wire/rds.h"

#define RDS_MTU_MIN 256
#define RDS_CREDITS_MAX 1024
/* IPv6 connect data, and a hello. */
#define RDS_TERMS_SIZE 96

struct rds;
struct rds_session;
/* The environment's: one connection of its connection manager. */
struct rds_handshake;

struct rds_config {
	uint32_t mtu;	       /* the largest SEND, headers included */
	uint32_t credits;      /* SENDs that a peer may have on their way to us */
	uint32_t receive_ring; /* buffers in the shared receive queue */
	uint32_t path_timeout_ms, idle_disconnect_ms, orphan_timeout_ms;
};

struct rds_route {
	struct port *port;
	union ibv_gid local, remote;
};

/* What a REQ or a REP says. */
struct rds_terms {
	uint32_t qpn;
	unsigned mtu_halvings; /* of the path MTU that a REQ would otherwise ask for */
	size_t length;
	uint8_t data[RDS_TERMS_SIZE];
};

/* How a handshake ends. */
enum rds_ending {
	RDS_REFUSED, /* no node runs there */
	RDS_REJECTED,
	RDS_MTU_REJECTED,
	RDS_UNREACHABLE,
	RDS_DISCONNECTED,
};

struct rds_ops {
	/* Sends a REQ. What comes of it is for @session. NULL if the route cannot be taken. */
	struct rds_handshake *(*connect)(struct rds *rds, const struct rds_route *route,
					 const struct rds_terms *terms,
					 struct rds_session *session);
	bool (*accept)(struct rds_handshake *handshake, const struct rds_terms *terms);
	/* Answers a REP, or on the passive side stops waiting for that answer. */
	void (*confirm)(struct rds_handshake *handshake);
	/* For qp_modify(). Returns the mask, or 0 if the handshake is over. */
	int (*qp_attributes)(struct rds_handshake *handshake, enum ibv_qp_state state,
			     struct ibv_qp_attr *attributes);
	/* Rejects or disconnects. Nothing more is heard of it. */
	void (*release)(struct rds_handshake *handshake);

	/* These are as node/seam.h describes them. */
	void (*finish)(struct rds *rds, struct outgoing *message, int error, const char *reason,
		       int transfer_status);
	bool (*deliver)(struct rds *rds, const struct envelope *envelope,
			const struct iovec *pieces, unsigned count);
	const uint64_t *(*stalled_ports)(struct rds *rds, const union ibv_gid *address);
	void (*set_peer_port)(struct rds *rds, const union ibv_gid *address, uint16_t port,
			      bool is_stalled);
	int (*serve_transfer)(struct rds *rds, const struct rds_transfer *transfer);
};

/* What all sessions share. */
struct rds_queues {
	struct cq *cq;
	struct srq *srq;
	uint8_t *buffers;
	uint32_t buffer_size;
};

/* Embedded by the environment. */
struct rds {
	struct nic *nic;
	const struct rds_ops *ops;
	struct rds_config config;
	uint64_t now;

	struct pd *pd;
	struct region *memory; /* all of it, for local access */
	uint32_t lkey;
	struct rds_queues queues;
	struct nic_owner queue_owner;
	bool has_broken_queues;
	uint32_t completions_due; /* the most that the CQ can be asked to hold */

	struct hash_table connection_table;
	struct rds_connection *recent_connection;
	struct list connections;    /* the least recently connected first */
	struct list busy;	    /* connections that may have something to do */
	struct list ended_sessions; /* until the CQ holds nothing of theirs */
	struct timer_heap timers;
	uint64_t messages_held; /* between rds_send() and finish() */
	uint64_t counters[RDS_COUNTERS];
};

int rds_init(struct rds *rds, struct nic *nic, const struct rds_ops *ops,
	     const struct rds_config *config, struct refusal *why);
/* Disconnects, and fails what has not been delivered. */
void rds_finish(struct rds *rds);
/* Another MTU, or number of credits or buffers, ends every session. A refusal changes nothing. */
int rds_configure(struct rds *rds, const struct rds_config *config, struct refusal *why);

/* Only queues. */
void rds_send(struct rds *rds, struct outgoing *message);
/* Calls finish() before it returns. A message that has been sent may still arrive. */
void rds_cancel(struct outgoing *message);
/* What stalled_ports() gives for this address has changed. */
void rds_stalls_changed(struct rds *rds, const union ibv_gid *address);
/* One of the engine's ports has come, or changed its state or its addresses. */
void rds_ports_changed(struct rds *rds);
/*
 * A connection outlasts the loss of its address, over another. This ends those that no socket or
 * message needs, so that their peers find the address's new host.
 */
void rds_disown(struct rds *rds, bool (*has_sockets)(const union ibv_gid *address));

/* Takes completions, fires timers and posts what there is to send. False if there was nothing. */
bool rds_poll(struct rds *rds, uint64_t now);
uint64_t rds_deadline(const struct rds *rds);
/* Whether every message is over, and every acknowledgement has arrived. */
bool rds_is_idle(const struct rds *rds);
/* Whether a message that is not over is from one of its addresses, or on a route through it. */
bool rds_needs_port(const struct rds *rds, const struct port *port);

/*
 * What the connection manager has to say. @data is the message's private data, padded with zeros
 * to RDS_TERMS_SIZE. The environment releases a request for which it gets no session.
 */
struct rds_session *rds_take_request(struct rds *rds, struct rds_handshake *handshake,
				     const struct rds_route *route, const uint8_t *data);
void rds_take_reply(struct rds_session *session, const uint8_t *data);
void rds_take_confirmation(struct rds_session *session);
void rds_take_ending(struct rds_session *session, enum rds_ending ending);

void rds_list_connections(const struct rds *rds,
			  void (*visit)(void *context, const struct connection_report *report),
			  void *context);
