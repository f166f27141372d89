/* Another process on the local link, or this one as seen through it. */
#pragma once

#include "host/habit.h"
#include "host/local/link.h"
#include "host/local/segment.h"

/* A socket, and the channel that its connecting end handed over. */
struct connection {
	struct host_watch watch;
	struct local_link *link;
	struct peer *peer; /* NULL until it has said who it is */
	struct list stranger_link;
	bool is_outbound, has_greeted;
};

struct outbound {
	struct channel *channel; /* NULL until we first send */
	struct cursor next;
	uint64_t slots, data;			/* produced */
	uint64_t slots_consumed, data_consumed; /* as last seen */
	uint64_t pending_ack;			/* published, and yet to ride in a slot */
	uint32_t span;				/* of the data that is in use: see span.c */
	uint64_t data_when_reviewed;
	struct path path; /* the one last sent */
	struct habit filling;
	unsigned run; /* slots sent with no pause to poll, and no word from the peer */
	uint32_t run_polls;
	struct list waiters;
	uint64_t slots_settled; /* see local_settle() */
	uint64_t slots_nudged;
	uint64_t full_since; /* or 0; see is_stuck() */
	uint64_t slots_when_full;
};

struct inbound {
	struct channel *channel; /* NULL until it first sends */
	struct cursor next;
	uint64_t slots, data; /* consumed */
	uint64_t last_ack;
	bool is_in_run;		/* a batch of one is being taken, and one ACK at its end will do */
	uint64_t run_end;	/* as last seen */
	uint64_t resting_until; /* or 0 */
	uint64_t bytes;		/* of payload that was not in a slot */
	bool is_ignored;
	uint64_t news_when_reviewed;
	struct path path;
};

/* What local_flush() owes a peer. */
enum errand {
	ERRAND_SENT = 1 << 0,
	ERRAND_URGENT = 1 << 1, /* do not count on its program to poll */
	ERRAND_CONSUMED = 1 << 2,
};

struct peer {
	struct inbound in;
	struct outbound out;
	struct home *home; /* NULL until it has greeted us */
	unsigned errands;
	uint32_t rung_epoch;
	struct list link, heeded_link, touched_link, congested_link;

	/* The direct path. */
	bool shares_memory;
	pid_t pid;
	uintptr_t canary;
	unsigned direct_streak, invite_after;

	uint32_t member;
	size_t home_size;
	struct connection *outbound_connection, *inbound_connection;
};

static inline struct aperture *home_aperture(struct home *home)
{
	return (struct aperture *)home->aperture;
}

/* Finds the owner of the block and opens our channel to it. NULL if there is none. */
struct peer *peer_discover(struct local_link *link, uint32_t block);

static inline struct peer *known_route(const struct local_link *link, uint32_t qpn)
{
	return link->routes[(qpn & QPN_MASK) >> QPN_BLOCK_SHIFT];
}

/* The owner of the QP number, with a channel to it, or NULL. */
static inline struct peer *peer_route(struct local_link *link, uint32_t qpn)
{
	struct peer *peer = known_route(link, qpn);

	return likely(peer) ? peer : peer_discover(link, (qpn & QPN_MASK) >> QPN_BLOCK_SHIFT);
}

static inline void peer_add_errand(struct local_link *link, struct peer *peer, enum errand errand)
{
	if (!peer->errands)
		list_append(&link->touched, &peer->touched_link);
	peer->errands |= errand;
}

static inline void peer_publish_ack(const struct peer *peer)
{
	atomic_store_explicit(&peer->out.channel->latest_ack, peer->out.pending_ack,
			      memory_order_release);
}

static inline bool peer_ignores_us(const struct peer *peer)
{
	return atomic_load_explicit(&peer->out.channel->is_ignored, memory_order_relaxed);
}

/*
 * After writing to a channel. A peer that is looking needs no doorbell, and for it we do without
 * the fence, which would wait for our stores to reach it. If it stops looking at that very moment,
 * it finds them by looking again a tick later.
 */
static inline void peer_notify(struct local_link *link, struct peer *peer, enum errand errand)
{
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(!peer->home ||
		     atomic_load_explicit(&peer->home->sleep_epoch, memory_order_relaxed) ||
		     (errand == ERRAND_SENT && peer_ignores_us(peer))))
		peer_add_errand(link, peer, errand);
}

void peer_ring_doorbell(struct peer *peer);
/* Makes sure that every process that has joined a multicast group by now has a route. */
void peer_meet_multicast_members(struct local_link *link);

/* Takes a batch from the peer's channel. False if there was nothing that could be taken. */
bool peer_receive(struct local_link *link, struct peer *peer);
/* Whether there may be something from the peer that we have yet to take. */
bool peer_has_news(const struct peer *peer);
/* Takes all that its channel held at the call. */
void peer_drain(struct local_link *link, struct peer *peer);
/* Wakes the QPs that wait for the peer's channel, if it has room again. */
bool peer_relieve(struct local_link *link, struct peer *peer);
void peer_wake_waiters(struct local_link *link, struct peer *peer);

/* Has every poll look at the peer's channel, if it has one. */
void heed(struct local_link *link, struct peer *peer);
void heed_knock(struct local_link *link);

#define SHORTEST_SPAN (2 * CHUNK_SIZE)

/* The channel's data is full. False if it has to stay as it is. */
bool span_grow(struct outbound *out);
/* The channel is about to be unmapped. */
void span_release(struct local_link *link, const struct outbound *out);

/* How long an answer may take: from a peer that polls, and from one that has a system call to end.
 */
#define CHANNEL_PATIENCE (2 * MICROSECOND)
#define DIRECT_PATIENCE (4 * MICROSECOND)

/* The QP is sending a request. If that looks like its turn in a conversation, patience begins. */
void patience_consider(struct local_link *link, struct peer *peer, struct qp *qp,
		       uint64_t patience);
/* For each poll: ends patience that has run out. */
void patience_tick(struct local_link *link);

/* Sets up this process's side of the direct path in the greeting. */
void direct_open(struct greeting *greeting);
void direct_close(const struct greeting *greeting);
