/*
 * The engine's one stream of events. Each is counted on its port, and passed to the environment if
 * that listens for its kind. Counters and explanations are made of nothing else.
 */
#pragma once

#include "nic/cause.h"

#include <infiniband/verbs.h>

enum event_kind {
	EVENT_SEND_FAILED, /* an error completion, other than a flush */
	EVENT_RECEIVE_FAILED,
	EVENT_QP_FAILED, /* an error that no work request can carry */
	EVENT_FLUSHED,
	EVENT_DROPPED,
	EVENT_DUPLICATE_REQUEST,
	EVENT_SEQUENCE_NAK_SENT,
	EVENT_SEQUENCE_NAK_RECEIVED,
	EVENT_RNR_NAK_SENT,
	EVENT_RNR_NAK_RECEIVED,
	EVENT_RESPONSE_LOST, /* an implied NAK */
	EVENT_TIMEOUT,
	EVENT_PAGE_FAULT,
	EVENT_DIRECT_COPY,
	EVENT_STALE_REFUSED, /* by the stale guard, where hardware would have been fooled */
	EVENT_HELD_BACK,     /* by the same */
	EVENT_RULE_FIRED,
	/* On the wire. */
	EVENT_PROBE, /* a packet sent again before the timeout, at no cost in retries */
	EVENT_ECN_MARKED,
	EVENT_CNP_SENT,
	EVENT_CNP_RECEIVED,
	EVENT_BAD_ICRC,	    /* counted as dropped too */
	EVENT_FRAME_RESENT, /* by link replay */
	EVENT_FORWARDED,    /* to the process that it was for, which shares our UDP port */
	EVENT_KINDS,
};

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
	uint32_t bytes_landed; /* of the message, placed or sent before memory failed */
};
