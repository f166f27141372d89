/*
 * A connection: what lasts while sessions come and go. A message moves through its lists:
 *
 *	queued --> (being sent) --> sent --> acknowledged
 *	 |  ^           ^             |
 *	 v  |           |             v  a new session
 *	parked          +---------- resend
 *
 * It gets its sequence number when it is first sent, so one that is parked holds up no other.
 */
#pragma once

#include "rds/rds.h"

#include <linux/rds.h>

#define ALTERNATES_MAX 32
#define OVERDRAFT_GROUPS 64

struct rds_connection {
	struct rds *rds;
	union ibv_gid local, remote;
	struct hash_node node;
	struct list link, busy_link;
	struct timer timer;
	struct rds_session *session; /* or NULL */

	/* Each side's is random, and lasts as long as its sequence numbers do. */
	uint64_t generation, peer_generation;
	uint64_t next_sequence, next_expected;
	struct list queued, parked, sent, resend;
	uint32_t message_count, pong_count;

	/* See stalls.c. */
	uint64_t *peer_map; /* NULL until a port has been stalled */
	uint32_t peer_stall_count;
	uint32_t overdrafts[OVERDRAFT_GROUPS];

	/* See routes.c. */
	union ibv_gid alternates[ALTERNATES_MAX];
	unsigned alternate_count;
	struct rds_route last_route; /* of the last session that came up */
	bool suspects_last_route;
	unsigned attempts; /* since then */

	unsigned mtu_halvings;
	const char *obstacle; /* what the last attempt met, or NULL */
	bool owes_call;	      /* the peer may not know that the route has failed */
	uint64_t next_attempt, down_since, next_orphan_check;
};

/* Why a session ends. */
enum parting {
	PARTING_QUIET, /* by choice, or for a reason that has nothing to do with the route */
	PARTING_FAULT, /* a QP has failed, or the peer has broken the protocol */
	PARTING_ROUTE, /* down or silent */
};

static inline void count(struct rds *rds, enum rds_counter counter)
{
	rds->counters[counter]++;
}

static inline uint32_t draw_random(const struct rds *rds)
{
	return rds->nic->config.ops.random(rds->nic);
}

/* For what comes between polls. */
static inline void read_clock(struct rds *rds)
{
	rds->now = rds->nic->config.ops.now(rds->nic);
}

static inline struct outgoing *message_at(struct list *link)
{
	return container_of(link, struct outgoing, link);
}

/* NULL if there is none. */
struct rds_connection *connection_between(struct rds *rds, const union ibv_gid *local,
					  const union ibv_gid *remote);
/* NULL if there is no room. */
struct rds_connection *connection_add(struct rds *rds, const union ibv_gid *local,
				      const union ibv_gid *remote);
void connection_remove(struct rds_connection *connection);

/* Has rds_poll() come to it. Does not call the engine. */
static inline void connection_wake(struct rds_connection *connection)
{
	if (!list_is_linked(&connection->busy_link))
		list_append(&connection->rds->busy, &connection->busy_link);
}

static inline void connection_wake_by(struct rds_connection *connection, uint64_t deadline)
{
	struct timer *timer = &connection->timer;

	if (deadline != NEVER && (!timer_is_armed(timer) || deadline < timer->deadline))
		timer_arm(&connection->rds->timers, timer, deadline);
}

/* Does whatever is due: connects, sends, acknowledges, gives up. */
void connection_attend(struct rds_connection *connection);

/* Its session has come up. @hello is NULL if the peer is Linux. */
void connection_resume(struct rds_connection *connection, const struct rds_hello *hello);
/* Ends its session, whether that was up or not. */
void connection_part(struct rds_connection *connection, enum parting parting);

/* In messages.c. */

/* Of a message's transfer. */
enum stage {
	STAGE_UNSENT,
	STAGE_ISSUED,
	STAGE_DONE,
	STAGE_REFUSED,
};

void message_finish(struct outgoing *message, int error, const char *reason);
void messages_fail(struct list *messages, int error, const char *reason);
/* Finishes what has been sent, up to and including @ack. */
void messages_retire(struct rds_connection *connection, uint64_t ack);
/* After a session: all that has ever been sent goes back to `sent`, unless it cannot go again. */
void messages_take_back(struct rds_connection *connection, struct outgoing *in_progress);
/* While there is no session. Returns when to call it again. */
uint64_t messages_expire_orphans(struct rds_connection *connection);
void message_answer_ping(struct rds_connection *connection, uint16_t port);

/* In routes.c. */

/* The routes that are up, as far as we can tell. Returns their number, and the best but @skip. */
unsigned routes_choose(const struct rds_connection *connection, unsigned skip,
		       struct rds_route *route);
bool route_is_up(const struct rds_route *route);
bool route_equal(const struct rds_route *a, const struct rds_route *b);
/* The addresses at which the connection's peer can reach us. Returns their number. */
unsigned routes_list_addresses(const struct rds_connection *connection,
			       union ibv_gid addresses[ALTERNATES_MAX]);

/* In stalls.c. */

/* A word of the peer's map, as it now is. False if memory is short. */
bool stalls_take_word(struct rds_connection *connection, unsigned index, uint64_t bits);
void stalls_forget(struct rds_connection *connection);
/* Whether the message is to be parked. If not, it is counted as sent. */
bool stalls_hold_back(struct rds_connection *connection, const struct outgoing *message);
