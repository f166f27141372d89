/* Queue pairs. */
#pragma once

#include "nic/alarm.h"
#include "nic/receive_queue.h"
#include "nic/send_queue.h"

#define RNR_RETRY_FOREVER 7

/* PSNs here run freely in 32 bits: unacked_psn <= next_psn <= new_psn. */
struct requester {
	uint32_t unacked_psn;  /* the oldest that is not acknowledged */
	uint32_t next_psn;     /* to be sent, or sent again */
	uint32_t new_psn;      /* the first that has never been sent */
	uint8_t responses_due; /* READs and atomics that have started and not completed */
	uint8_t retries_left, rnr_retries_left;
	bool made_progress; /* since the timer was armed */
	bool is_recovering; /* it has gone back, and heard of no progress since */
	bool has_spent_retries;
	bool saw_gap; /* and not silence, at the last retry */
	bool awaits_rnr_timer;
	bool is_draining;   /* in SQD, with requests still in flight */
	bool was_held_back; /* by the stale guard */
	struct timer timer;
	uint64_t timeout_at; /* the timer fires before this only to probe */
};

/* A responder resource: a READ or atomic, kept to be answered, and answered again. */
struct reply {
	uint8_t operation; /* of the request */
	bool is_owed, was_sent;
	uint8_t retry; /* enum retry_policy */
	uint32_t first_psn, msn;
	uint32_t rkey, length, pd, went_direct;
	uint32_t opening_offset, offset; /* where this answer to a READ began, and has got to */
	union {
		uint64_t address;
		uint64_t original; /* of an atomic */
	};
	uint8_t *saved; /* what a READ got from a device region, or NULL */
};

struct responder {
	struct responder_view *view; /* holds the expected PSN and the MSN */

	/* The last request ended well, and nothing has happened since: see express.h. */
	bool is_predictable;

	/* The message in progress. */
	bool is_mid_message;
	uint8_t operation;
	uint32_t received, went_direct; /* bytes */
	uint32_t rkey, total_length;
	uint64_t address;
	struct receive_wqe *receive; /* taken and not completed, or NULL */
	struct srq *srq;	     /* its source */

	/* What is owed to the requester, in the order in which it leaves. */
	struct reply *replies; /* a ring of max_dest_rd_atomic */
	uint8_t next_reply, replies_owed;
	bool owes_ack;
	uint8_t syndrome; /* of that ACK or NAK */
	uint16_t peer_incarnation;
	bool has_sent_nak;   /* for the PSN that it expects */
	bool is_established; /* a request has arrived */

	/* A fatal error takes effect when earlier replies and its NAK have left. */
	const struct fault_rule *fault;
	enum cause fault_cause;
	struct packet_header fault_request;
	struct access_report fault_access;

	struct receive_wqe *srq_receive; /* room for a request taken from an SRQ */
	uint32_t collected_size;
	uint8_t *collected; /* of a WRITE to a device region */
};

/* The parts of a QP that can wait, mostly for a page, each on its own. */
enum stall {
	STALL_REQUESTS = 1 << 0,
	STALL_REPLIES = 1 << 1,
	STALL_INBOUND = 1 << 2,
	STALL_NOT_READY = 1 << 3,  /* in place of STALL_INBOUND: requests draw RNR NAKs */
	STALL_QUARANTINE = 1 << 4, /* only for some PSNs: see stale.h */
};

/* An injected fault that lies ahead of a transfer: see trap.h. */
struct trap {
	bool is_set, fails;
	uint8_t stall;
	uint32_t message, offset;
	uint32_t asked; /* the bytes of the message that the environment has ruled on */
	uint64_t duration;
	struct alarm alarm;
	struct qp *qp;
};

enum {
	TRAP_REQUEST,
	TRAP_RESPONSE,
	TRAP_ARRIVAL,
	TRAP_REPLY,
	TRAPS
};

/* A QP on the list of a CQ, an SRQ or an XRC domain. */
struct qp_attachment {
	struct list link;
	struct qp *qp;
};

/* The link's own notes on a QP. Zero but for the window at first, and after a reset. */
struct qp_link {
	uint32_t window; /* see nic_config */
	uint32_t heard_psn;
	struct congestion *congestion; /* NULL unless the link can lose packets */
	uint64_t mark, excused_mark;
	uint8_t rail;

	/* With congestion control. */
	uint32_t charge, charged_psns; /* its part of the peer's window */
	uint32_t read_packets;	       /* the most that one READ request asks for */
	uint32_t held_ack, known_gap, told;
	uint64_t last_cnp, stalled_since;
};

/* What the environment has seen of a QP's drops and waits. Zero at first, and after a reset. */
struct qp_troubles {
	uint64_t told; /* a bit for each enum cause */
	uint64_t waiting_since;
	uint32_t waiting_psn;
};

/* What a small message touches comes first, since a thousand busy QPs do not fit the cache. */
struct qp {
	struct nic *nic;
	struct port *port;
	struct pd *pd; /* NULL for XRC_RECV */
	uint32_t qpn;
	enum ibv_qp_state state;
	enum ibv_qp_type type;
	uint8_t transport; /* enum transport */
	uint8_t mtu_shift;
	uint8_t stalls;	 /* enum stall */
	bool is_waiting; /* for room on its link */
	bool signals_all;
	bool has_reported_error;
	uint16_t incarnation; /* changes with each reset */
	uint8_t lane;	      /* see partition.h */

	uint32_t longest_packet; /* that is a whole message */
	uint64_t request_word;	 /* what the headers of its requests begin with */

	struct send_queue sq;
	struct cq *send_cq, *receive_cq;
	struct requester requester;
	/* Where the last lookups led: a local read, a local write, and a remote access. */
	const struct key_entry *recent_keys[3];
	struct qp_link link;
	struct path path;
	struct ibv_qp_attr attr; /* as last set; qp_query() adds what moves */

	struct receive_queue rq;
	struct srq *srq;
	struct responder responder;
	struct xrc_domain *domain;

	struct contender turn; /* for the TX scheduler, or on a link's list of waiters */
	struct access_report failed_request; /* the access of one that waits its turn to fail */

	/* Bursts set aside while STALL_INBOUND lasts, and how much of the first has been placed. */
	struct list parked;
	size_t parked_bytes;
	uint32_t placed;

	uint32_t serial; /* its order of creation, from 1 */
	uint32_t multicast_count;
	struct nic_owner *owner;
	/* The environment's, from malloc(). A reset frees the first, and the QP's end both. */
	void *fault_notes, *explanation;
	uint32_t tallies[5]; /* the environment's too, and never reset */

	struct qp_troubles troubles;
	struct list creation_link, casualty_link;
	struct qp_attachment attachments[3];
	struct contender flush_turn;
	enum cause casualty_cause;
	bool was_connected; /* in an earlier life */
	struct alarm quarantine_alarm;
	struct trap traps[TRAPS];
	struct list delayed_sends, delayed_receives;
};

struct qp_init {
	enum ibv_qp_type type;
	struct port *port;
	struct pd *pd;
	struct cq *send_cq, *receive_cq;
	struct srq *srq;
	struct xrc_domain *domain; /* XRC_RECV */
	struct ibv_qp_cap cap;	   /* in: wanted; out: granted */
	bool signals_all;
};

int qp_create(struct nic *nic, struct qp_init *init, struct nic_owner *owner, struct qp **qp,
	      struct refusal *why);
/* A refusal changes nothing. */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask, struct refusal *why);
void qp_query(const struct qp *qp, struct ibv_qp_attr *attr);
int qp_destroy(struct qp *qp, struct refusal *why);

/* For the TX scheduler and the CQE write path. */
int qp_set_weight(struct qp *qp, unsigned weight, struct refusal *why);

struct qp *qp_find(const struct nic *nic, uint32_t qpn);
/* In order of creation. The first follows NULL. */
struct qp *nic_next_qp(const struct nic *nic, const struct qp *qp);
#define for_each_qp(name, nic) for (struct qp * (name) = NULL; ((name) = nic_next_qp(nic, name));)
/* The index of its port, which programs see as a device. */
static inline unsigned qp_device(const struct qp *qp)
{
	return qp->port - qp->nic->config.ports;
}

/* "RESET", "INIT" and so on. */
const char *qp_state_name(enum ibv_qp_state state);
const char *qp_type_name(enum ibv_qp_type type);

/*
 * Posting has two steps, as on hardware: write requests into the queue, one a call, then ring the
 * doorbell or take them back. @path stands for the address handle on UD, and is otherwise NULL.
 */
int qp_stage_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		  struct refusal *why);
void qp_ring_doorbell(struct qp *qp);
void qp_discard_staged(struct qp *qp);
/* Both steps, for one more request. */
int qp_post_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path,
		 struct refusal *why);

/* Posts this one request, and does not follow wr->next. */
int qp_post_receive(struct qp *qp, const struct ibv_recv_wr *wr, struct refusal *why);

int qp_attach_multicast(struct qp *qp, const union ibv_gid *gid, uint16_t lid, struct refusal *why);
int qp_detach_multicast(struct qp *qp, const union ibv_gid *gid, struct refusal *why);

/* The rest is for the engine. */

/* Stops the QP and flushes its queues. */
void qp_enter_error(struct qp *qp);
/* The same in two steps. */
void qp_halt(struct qp *qp);
void qp_flush(struct qp *qp);
/* After a failed send: ERROR for a reliable QP, and SQE for another. */
void qp_stop_sending(struct qp *qp);
/* Discards all work, with no completions, and all attributes. */
void qp_reset(struct qp *qp);
