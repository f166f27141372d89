/*
 * Threads that poll separate CQs share no lock. When they are seen to take turns with the host's,
 * each but one gets a branch: a host of its own, with the QPs, channels and sockets of its lane.
 *
 * A branch is only ever polled, and it changes nothing that it shares. For all else
 * it rejoins the trunk, so the rest of the library knows only one host. The trunk's lock comes
 * first: a branch can only ask to be rejoined, which the trunk sees within a tick.
 */
#pragma once

#include "host/backoff.h"
#include "host/host.h"

struct branching {
	struct host *trunk; /* itself, in the trunk */
	unsigned lanes;	    /* those split off; of a branch, its own while it lasts */
	uint64_t reviewed_at;
	int waits; /* the looks since then that found a waiter, less those that found none */
	_Atomic uint64_t polled_at;

	/* The trunk's. Branches are never freed: a thread may be on its way to the lock. */
	struct host *_Atomic branches[LANES];
	struct backoff planning;
	uint64_t pays_from; /* when the last split will have been worth its cost */
	_Atomic bool wants_rejoin, wants_plan, has_met_stray;
};

/* The rest, but for the last, are called with the lock of @host held. */

/* For a poller, every few microseconds. Its CQ may be another host's afterwards. */
void branches_review(struct host *host, uint64_t now);
/* True if there are no branches now. False from a branch, which has asked for it. */
bool branches_rejoin(struct host *host);
/* For the trunk. False if a branch's lock was not to be had by @deadline. */
bool branches_rejoin_by(struct host *trunk, uint64_t deadline);
/* For the trunk's progress thread: a peer has waited for a poller. */
void branches_drive(struct host *trunk);
/* Likewise, when the trunk's pollers are too slow to review: rejoins those that need it. */
void branches_review_lapses(struct host *trunk);
/* Before the trunk's UDP link closes. They have rejoined. */
void branches_close_links(struct host *trunk);
/* This is nic_ops.claim_stray. */
bool branches_claim_stray(struct nic *nic);

/* Whether this thread is inside the trunk or a branch. */
bool branches_are_entered(const struct host *trunk);
