/*
 * The engine's one stream of events. Each is passed to the environment if that listens for its
 * kind. Counters, explanations, the checker and traces are made of nothing else.
 */
#pragma once

#include "nic/cause.h"

#include <infiniband/verbs.h>

enum event_kind {
	/* What is out of the ordinary. These are counted on their port. */
	EVENT_SEND_FAILED, /* an error completion, other than a flush */
	EVENT_RECEIVE_FAILED,
	EVENT_QP_FAILED, /* an error that no work request can carry */
	EVENT_FLUSHED,
	EVENT_DROPPED,
	EVENT_UNROUTABLE, /* a packet that no link can take anywhere */
	EVENT_REFUSING,	  /* the NAK for responder.fault is about to leave, if there is room */
	EVENT_DUPLICATE_REQUEST,
	EVENT_SEQUENCE_NAK_SENT,
	EVENT_SEQUENCE_NAK_RECEIVED,
	EVENT_RNR_NAK_SENT,
	EVENT_RNR_NAK_RECEIVED,
	EVENT_RESPONSE_LOST, /* an implied NAK */
	EVENT_DELAYED,	  /* the timer finds no answer, and the link knows that nothing is lost */
	EVENT_UNANSWERED, /* it finds none otherwise; a probe or a timeout may follow */
	EVENT_TIMEOUT,
	EVENT_PAGE_FAULT,
	EVENT_DIRECT_COPY,
	EVENT_STALE_REFUSED, /* by the stale guard, where hardware would have been fooled */
	EVENT_HELD_BACK,     /* by the same */
	EVENT_RULE_FIRED,    /* rule, occasion, and a header if it fired on a packet */
	/* On the wire. */
	EVENT_PROBE, /* a packet sent again before the timeout, at no cost in retries */
	EVENT_ECN_MARKED,
	EVENT_CNP_SENT,
	EVENT_CNP_RECEIVED,
	EVENT_BAD_ICRC,	    /* counted as dropped too */
	EVENT_FRAME_RESENT, /* by link replay */
	EVENT_FORWARDED,    /* to the process that it was for, which shares our UDP port */
	EVENT_COUNTED_KINDS,

	/* Activity. All of it is told only while the engine is watched: see nic_watch(). */
	EVENT_SEND_POSTED = EVENT_COUNTED_KINDS, /* qp, send; at the doorbell */
	EVENT_SEND_STAGED,			 /* qp, send, request; it may yet be taken back */
	EVENT_RECEIVE_POSTED,			 /* qp or srq, receive */
	EVENT_SEND_ENDED,			 /* qp, send, status; if signalled or failed */
	EVENT_RECEIVE_ENDED,			 /* qp, srq or NULL, receive, completion */
	EVENT_POLLED,				 /* cq, completion: the program's copy */
	EVENT_BURST_OFFERED,			 /* qp; the link may find no room for it */
	EVENT_BURST_SENT,			 /* qp, header, bytes_landed: what left */
	EVENT_BURST_RECEIVED,			 /* qp, header */
	EVENT_RESUMED,				 /* qp; after a page fault or a stall */
	EVENT_QP_CHANGING, /* qp, state; it still has its old state and work */
	EVENT_CREATED,	   /* one of qp, cq, srq, pd and region */
	EVENT_DESTROYING,  /* likewise; the object is still whole */
	EVENT_MEMORY_LOST, /* region, access: the range that was unmapped */
	EVENT_KINDS,
};

#define EVENT_BIT(kind) (UINT64_C(1) << (kind))
#define COUNTED_EVENTS (EVENT_BIT(EVENT_COUNTED_KINDS) - 1)

struct event {
	enum event_kind kind;
	enum cause cause;
	enum cause peer_cause; /* where the peer said why it refused */
	const struct qp *qp;   /* NULL for a packet to an unknown QP */
	/* For failed and flushed work. */
	uint64_t wr_id;
	const char *work_name;
	enum ibv_wc_status status;
	bool is_first_error;		    /* of this QP, since it was last reset */
	const struct access_report *access; /* or NULL */
	uint32_t bytes_landed;	 /* of the message, placed or sent before memory failed */
	const struct path *path; /* of a dropped or unroutable packet, with the header; or NULL */
	/* For activity. */
	const struct cq *cq;
	const struct srq *srq;
	const struct pd *pd;
	const struct region *region;
	const struct send_wqe *send;
	const struct ibv_send_wr *request; /* as the program gave it */
	const struct receive_wqe *receive;
	const struct packet_header *header;
	const char *rule, *occasion;
	struct ibv_wc *completion;
	enum ibv_qp_state state;
};
