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
	/* While we owe our own greeting, nothing else may be written. */
	struct list owing_link;
	int channel_fd;
};

static inline bool connection_owes_greeting(const struct connection *connection)
{
	return list_is_linked(&connection->owing_link);
}

/* Takes @channel_fd, which is -1 in an answer. */
void connection_greet(struct connection *connection, int channel_fd);
void connection_forget_greeting(struct connection *connection);

/* The ACKs of a batch to several QPs. Their slot has its place, and is written when they end. */
struct gathered_acks {
	unsigned count;
	struct cursor place;
	uint64_t end; /* the position after it */
	uint64_t acks[1 + ACKS_PER_SLOT];
};

struct outbound {
	struct channel *channel; /* NULL until we first send */
	struct local_link *driver;
	struct cursor next;
	uint64_t slots, data;			/* produced */
	uint64_t slots_consumed, data_consumed; /* as last seen */
	uint64_t pending_ack;			/* published, and yet to ride in a slot */
	uint32_t span, reach; /* of the data that has pages, and is in use: see span.c */
	uint64_t data_when_reviewed, data_at_progress, data_at_absence;
	struct path path; /* the one last sent */
	struct habit filling;
	unsigned run; /* slots sent with no pause to poll, and no word from the peer */
	uint32_t run_polls;
	struct list waiters;
	uint64_t slots_settled; /* see local_settle() */
	/* Those two as they were when the branches split off, for all of them to read. */
	uint64_t slots_at_split, settled_at_split;
	uint64_t slots_nudged;
	uint64_t switch_mark; /* see rail.c */
	uint64_t full_since;  /* or 0; see is_stuck() */
	uint64_t slots_when_full;
	struct gathered_acks gathered;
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

#define RAILS (LANES * LANES)

struct peer {
	struct inbound in;
	struct outbound out;
	struct home *home; /* NULL until it has greeted us */
	unsigned errands;
	uint32_t rung_epoch;
	uint32_t lane_bit, their_lane_bit;
	struct list rail_link, heeded_link, touched_link, congested_link;

	/* The direct path. */
	bool shares_memory;
	pid_t pid;
	uintptr_t canary;
	unsigned direct_streak, invite_after;

	/* The rest counts only in the first rail, which stands for the process. */
	struct peer *first, *next_rail;
	struct list link;
	uint32_t member;
	size_t home_size;
	struct connection *outbound_connection, *inbound_connection;
	bool has_lanes; /* it or we */
	bool is_switching, shuns_new_rails;
	struct peer *rails[]; /* by our lane, and then by its */
};

#define for_each_rail(rail, from) \
	for (struct peer * (rail) = (from); (rail); (rail) = (rail)->next_rail)

static inline struct peer *next_driven_rail(const struct local_link *link, const struct peer *rail)
{
	const struct list *all = &link->trunk->rails;

	for (struct list *node = rail ? rail->rail_link.next : all->next; node != all;
	     node = node->next) {
		if (container_of(node, struct peer, rail_link)->lane_bit & link->lanes)
			return container_of(node, struct peer, rail_link);
	}
	return NULL;
}

#define for_each_driven_rail(rail, link) \
	for (struct peer * (rail) = NULL; ((rail) = next_driven_rail(link, rail));)

/* What the trunk's link and a branch's have in common. */
void local_init(struct local_link *link, struct host *host, struct nic *nic,
		struct local_link *trunk);
/* A rail of @first, or without that a first one. NULL if memory is short. */
struct peer *peer_new(struct local_link *trunk, struct peer *first, unsigned number);
void peer_begin_sending(struct peer *peer, struct channel *channel);
bool peer_begin_receiving(struct local_link *trunk, struct peer *peer, int channel_fd);
/* Takes what the process has sent on its other rails, even on those that we have yet to hear of. */
void peer_catch_up(struct local_link *trunk, struct peer *peer);
/* A slot that is no burst. False if there is no room. */
bool peer_send_bytes(struct local_link *link, struct peer *peer, uint8_t kind, const void *bytes,
		     uint32_t length);

static inline struct aperture *home_aperture(struct home *home)
{
	return (struct aperture *)home->aperture;
}

/* Finds the block's owner and opens our channel to it. NULL if there is none, or in a branch. */
struct peer *peer_discover(struct local_link *link, uint32_t block);

static inline struct peer *known_route(const struct local_link *link, uint32_t qpn)
{
	return link->trunk->routes[(qpn & QPN_MASK) >> QPN_BLOCK_SHIFT];
}

/* The owner of the QP number, with a channel to it, or NULL. */
static inline struct peer *peer_route(struct local_link *link, uint32_t qpn)
{
	struct peer *peer = known_route(link, qpn);

	return likely(peer) ? peer : peer_discover(link, (qpn & QPN_MASK) >> QPN_BLOCK_SHIFT);
}

static inline unsigned rail_number(const struct local_link *link, const struct qp *qp, uint32_t qpn)
{
	const uint8_t *lanes = link->trunk->lanes_of_blocks[(qpn & QPN_MASK) >> QPN_BLOCK_SHIFT];

	return qp->lane * LANES + (lanes ? lanes[qpn % QPN_BLOCK_SIZE] : 0);
}

/* The rail on which the QP reaches that of this number, if all is ready for that. */
static inline struct peer *ready_rail(const struct local_link *link, struct qp *qp, uint32_t qpn)
{
	struct peer *peer = known_route(link, qpn);

	if (unlikely(!peer) || likely(!peer->has_lanes))
		return peer;

	unsigned number = rail_number(link, qp, qpn);
	struct peer *rail = peer->rails[number];

	if (unlikely(!rail || !rail->out.channel || peer->is_switching))
		return NULL;
	qp->link.rail = number;
	return rail;
}

/* The one on which it last sent. */
static inline struct peer *last_rail(struct peer *peer, const struct qp *qp)
{
	struct peer *rail = peer->rails[qp->link.rail];

	return rail && rail->out.channel ? rail : peer;
}

/* These four need a trunk without branches, or make it so. */

/* A rail that has to be emptied before anything new is sent to the process, or NULL. */
struct peer *rail_awaited(struct peer *peer);
struct peer *rail_open(struct local_link *trunk, struct peer *peer, struct qp *qp, uint32_t qpn);
bool rail_accept(struct local_link *trunk, struct peer *peer, uint8_t number, int fd);
void rail_hear_lanes(struct local_link *trunk, struct peer *peer, const void *bytes, size_t size);
/* Gives a rail what is known of its process. */
void rail_borrow(struct peer *rail, const struct peer *peer);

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

static inline bool may_merge_acks(const struct peer *peer)
{
	return peer->home && !peer->home->wants_every_ack;
}

void peer_write_gathered_acks(struct outbound *out);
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
#define CACHED_SPAN (8 * CHUNK_SIZE)

/* The channel's data is full. False if it has to stay as it is. */
bool span_reach_further(struct outbound *out);
/* The receiver has been found to have taken some. */
void span_note_progress(struct outbound *out);

static inline uint32_t span_growth(const struct outbound *out)
{
	return out->channel ? out->span - SHORTEST_SPAN : 0;
}

/* How long an answer may take: from a peer that polls, and from one that is in a system call. */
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
