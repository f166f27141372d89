/*
 * Congestion control, for a link that can lose packets. The QPs to one peer share a window, which
 * keeps requests within what the peer's socket can hold, and a rate, which answers its CNPs.
 *
 * The link asks congestion_admit() before it sends, and tells congestion_charge() what left. The
 * requester reports the rest.
 */
#pragma once

#include "nic/qp.h"

/* What Linux gives a socket that asks for nothing, and so the window to begin with. */
#define STOCK_SOCKET_BUFFER 212992U
/* A QP is sent at most one CNP in this time, and a peer's rate is cut at most once. */
#define CNP_INTERVAL (50 * MICROSECOND)

/* DCQCN's reaction point. Rates are in bytes a second. */
struct rate {
	uint64_t current; /* 0 while there is no limit */
	uint64_t target;
	uint32_t alpha; /* how much of the traffic is marked, out of ALPHA_ONE */
	uint32_t ticks; /* since the last cut */
	uint64_t last_cut, last_tick, next_send;
};

struct congestion {
	/* In bytes of socket buffer, of which a packet takes far more than its length. */
	uint32_t window, largest_window, in_flight;
	uint32_t overdraft;  /* by small messages, since the waiters last had their turn */
	uint32_t old_flight; /* sent before the last back-off: its losses are no news */
	bool has_been_full;  /* since it last grew */
	bool is_repaired;    /* a layer below resends what is lost */
	struct list waiters; /* for the window or the rate */
	uint64_t resume_at;  /* when the rate lets them go on, or NEVER */
	struct rate rate;

	/* One request at a time is timed. */
	const struct qp *timed_qp;
	uint32_t timed_psn;
	uint64_t timed_since, last_measured;
	uint64_t round_trip, shortest_round_trip;

	uint64_t last_crowding;
	uint64_t last_gap, last_silence; /* the two signs of loss, or 0 */
	unsigned silences;		 /* each doubles the delay of the next probe */
};

/* @socket_buffer is a guess at the peer's. */
void congestion_init(struct congestion *congestion, uint32_t socket_buffer);

/* Some of the QPs of @old go on in @new, to the same peer. */
void congestion_divide(struct congestion *old, struct congestion *new);
/* For a moment, in which a network empties the queues of another flow. */
void congestion_pause(struct congestion *congestion, uint64_t now);

/* The QP sends to this peer from now on. */
void congestion_join(struct congestion *congestion, struct qp *qp);
void congestion_leave(struct qp *qp);

/* How many of the burst's packets may leave now. */
uint32_t congestion_admit(struct qp *qp, const struct packet_header *burst);
void congestion_charge(struct qp *qp, const struct packet_header *burst, uint32_t packets);
/* After fewer than all: gives the QP another turn when that is of use. */
void congestion_wait(struct qp *qp, uint32_t admitted);
/* Call it at resume_at. */
void congestion_resume(struct nic *nic, struct congestion *congestion);

void congestion_take_cnp(struct congestion *congestion, uint64_t now);
/* An ACK has come with BECN: the queue at the peer is long. */
void congestion_note_crowding(struct congestion *congestion, uint64_t now);
/* The layer below has had to resend. */
void congestion_note_repair(struct congestion *congestion);

/* The rest is for the requester. */

void congestion_note_progress(struct qp *qp);
/* Nothing of the QP's counts as in flight any more. */
void congestion_release(struct qp *qp);
/* After a silence, the QP sends one packet until that draws an answer. */
void congestion_note_loss(struct qp *qp, enum event_kind sign);
/* How long a silence is worth a probe. */
uint64_t congestion_probe_delay(const struct congestion *congestion, uint64_t now);
