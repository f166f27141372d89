/*
 * The InfiniBand connection manager, free of I/O: messages and the time go in; messages, events and
 * the next deadline come out. Where the specification leaves a choice, it does as Linux does.
 *
 *	active                                 passive
 *	cm_connect()     ------ REQ ----->     request()
 *	REPLIED          <----- REP ------     cm_accept()
 *	cm_confirm()     ------ RTU ----->     ESTABLISHED
 *
 *	cm_disconnect()  ------ DREQ ---->     DISCONNECTED
 *	DISCONNECTED     <----- DREP -----     cm_disconnect()
 *
 * REQ, REP and DREQ are repeated until they are answered. A side whose client has yet to answer
 * meets a repeat with an MRA, which asks for patience. A datagram service is only looked up:
 * SIDR_REQ and SIDR_REP take the place of REQ and REP, and nothing follows.
 *
 * However a connection ends, it stays in timewait while its packets may be in flight, to give
 * duplicates the answer that the original got.
 *
 * With another host we do two things that Linux does not, and that any peer takes in its stride. A
 * message is repeated early, besides the repeats that count, so that a loss does not cost seconds.
 * And since no kernel speaks for a process of ours that is killed, an established connection sends
 * an MRA now and then. That asks for nothing, but we reject it if the connection is unknown.
 */
#pragma once

#include "base/list.h"
#include "cm/hash_table.h"
#include "nic/timer.h"
#include "wire/cm_message.h"
#include "wire/path.h"

/* Linux's values. Times are exponents. */
#define CM_RESPONSE_TIME 20   /* 4.3 s */
#define CM_SERVICE_TIME 24    /* 69 s, asked for in an MRA */
#define CM_PACKET_LIFETIME 16 /* 268 ms */
#define CM_ACK_DELAY 15
#define CM_MAX_RETRIES 15

/* Where messages go. */
struct cm_peer {
	struct path path; /* from us */
	uint32_t member;  /* tells apart the managers that share a port, and so a GUID */
};

/* Set in a member that stands for another host. */
#define CM_REMOTE_MEMBER 0x80000000U

static inline bool cm_peer_is_remote(const struct cm_peer *peer)
{
	return peer->member & CM_REMOTE_MEMBER;
}

enum cm_state {
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_TIMEWAIT,
	CM_CLOSED,
};

enum cm_event {
	CM_EVENT_REPLIED,      /* with the REP, or the SIDR_REP whatever its status */
	CM_EVENT_ESTABLISHED,  /* on the passive side */
	CM_EVENT_REJECTED,     /* with the REJ */
	CM_EVENT_UNREACHABLE,  /* a REQ, REP or SIDR_REQ was never answered */
	CM_EVENT_DISCONNECTED, /* with the DREQ or DREP, or with nothing if the DREQ timed out */
	CM_EVENT_TIMEWAIT_EXIT /* some time after DISCONNECTED: the QP may be used again */
};

/* Clients set the owner, and may read the rest. */
struct cm_connection {
	struct cm *cm;
	void *owner; /* NULL once released */
	enum cm_state state;
	bool is_active, is_datagram, was_disconnected;
	struct cm_peer peer;
	uint32_t local_id, remote_id;
	uint64_t transaction; /* of the exchange in progress */
	uint64_t guid, service_id;

	/* The terms, as they apply to our QP. */
	enum cm_transport transport;
	uint32_t qpn, remote_qpn, send_psn, receive_psn;
	uint8_t responder_resources, initiator_depth;
	uint8_t mtu, ack_timeout, retry_count, rnr_retry;

	struct timer timer;
	uint64_t response_time; /* the peer's, with the round trip */
	uint64_t interval;	/* between repeats: longer after an MRA */
	uint64_t expiry;	/* of the interval */
	uint64_t pause;		/* before the next early repeat, or 0 */
	int bounce;		/* the errno with which the network has returned a message, or 0 */
	uint8_t max_retries, retries_left;
	uint16_t last_kind;
	uint8_t last_sent[MAD_SIZE];

	struct list node;
	struct hash_node by_local_id, by_remote_id, by_remote_qpn;
};

/* What request() may say, besides an enum cm_reject_reason. */
enum {
	CM_REQUEST_TAKEN = 0,
	CM_REQUEST_DROPPED = -1, /* as if lost: the peer will repeat it */
};

struct cm_ops {
	uint64_t (*now)(struct cm *cm);
	uint32_t (*random)(struct cm *cm);
	/* May lose the message. Does not call back. */
	void (*send)(struct cm *cm, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE]);
	/* A new REQ or SIDR_REQ. To take it, set the owner; it may be answered at once. */
	int (*request)(struct cm_connection *connection, const struct cm_message *request);
	/* For a connection that has an owner, who may do anything with it here, even release it. */
	void (*event)(struct cm_connection *connection, enum cm_event event,
		      const struct cm_message *message);
};

struct cm {
	const struct cm_ops *ops;
	uint32_t id_base, id_mask; /* our IDs are the base with random bits of the mask */
	bool never_gives_up;	   /* on a peer that does not answer */
	struct list connections;
	struct hash_table by_local_id, by_remote_id, by_remote_qpn;
	struct timer_heap timers;
};

/* False if memory is short. */
bool cm_init(struct cm *cm, const struct cm_ops *ops);
/* Frees every connection and tells nobody. */
void cm_free(struct cm *cm);

/* Anything that is not a CM message is ignored. */
void cm_receive(struct cm *cm, const struct cm_peer *from, const void *mad, size_t length);
/* Another manager has died: acts on the messages that Linux sends for a process that is killed. */
void cm_member_gone(struct cm *cm, uint32_t member);
/*
 * The network has returned a message of ours, of which @mad is the start. ECONNREFUSED says that no
 * process is left on that host; any other errno, that the host cannot be reached.
 */
void cm_bounce(struct cm *cm, const uint8_t mad[MAD_SIZE], int error);
void cm_expire(struct cm *cm);

static inline uint64_t cm_deadline(const struct cm *cm)
{
	return timer_heap_deadline(&cm->timers);
}

/*
 * Sends a REQ or a SIDR_REQ. The IDs, the PSN, the path and the manager's own times are filled in
 * here. An ack_timeout that is not 0 stands for the round trip. NULL if memory is short.
 */
struct cm_connection *cm_connect(struct cm *cm, const struct cm_peer *peer,
				 const struct cm_message *request, void *owner);

/*
 * In the event that says nobody listens: takes the answer back, and after @delay puts the same
 * request to @member.
 */
void cm_redirect(struct cm_connection *connection, uint32_t member, uint64_t delay);

/* The next four return false, and do nothing, in a state that does not allow them. */

/* Sends @reply as a REP or a SIDR_REP, likewise completed. */
bool cm_accept(struct cm_connection *connection, const struct cm_message *reply);
/* Answers a REP, once the QP is ready. */
bool cm_confirm(struct cm_connection *connection);
/* @length is at most the private data size of a REJ, or of a SIDR_REP. */
bool cm_reject(struct cm_connection *connection, enum cm_reject_reason reason, const void *data,
	       size_t length);
/* Data has overtaken the RTU, and proves as much. */
bool cm_notify_established(struct cm_connection *connection);

/* Sends a DREQ, or answers the peer's. Does nothing in other states. */
void cm_disconnect(struct cm_connection *connection);
/* Rejects or disconnects as the state requires, and frees the connection when that is over. */
void cm_release(struct cm_connection *connection);

/*
 * What ibv_modify_qp() needs for INIT, RTR or RTS, except the port and the address vector, which
 * only have their bits set. Returns the mask, or 0 if the connection has no such attributes now.
 */
int cm_qp_attributes(const struct cm_connection *connection, enum ibv_qp_state state,
		     struct ibv_qp_attr *attributes);
