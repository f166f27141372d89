/*
 * A queue of messages in shared memory, which any number of processes fill and empty. Any of them
 * may be killed or stopped at any instruction.
 *
 * It has a few lanes. A writer takes the first whose lock is free, so it walks around one that is
 * stopped, and the kernel frees the lock of one that is dead. Tickets keep the order across lanes.
 * One store, of the lane's tail, publishes a message. Readers have no lock: they copy a message,
 * and own it if one compare-and-swap of the lane's head succeeds.
 *
 * A lane is a series of rings, each twice the size of the one before. Its writer jumps to the next
 * when it runs out of room, and back to the first after queue_trim(), so memory follows traffic.
 *
 *	segment:  | header | all lanes' 4 KiB rings | all lanes' 8 KiB rings | ... | 16 MiB rings |
 */
#pragma once

#include "wire/path.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#define QUEUE_LANES 4
#define NODE_LANE (QUEUE_LANES - 1)
#define SEGMENT_QUEUES 4
#define SEGMENT_LANES (SEGMENT_QUEUES * QUEUE_LANES)
#define SMALLEST_RING 4096u
#define LARGEST_RING (16u << 20)
#define SEGMENT_HEADER_SIZE ((size_t)SEGMENT_LANES * SMALLEST_RING)
#define SEGMENT_SIZE ((size_t)SEGMENT_LANES * 2 * LARGEST_RING)

/* What precedes each payload. */
struct record {
	uint64_t ticket; /* 0 for a jump to another place in the lane */
	uint64_t after;	 /* the lane's cursor behind this record */

	union ibv_gid address; /* of the other end */
	uint64_t cookie;
	uint64_t arrival; /* CLOCK_REALTIME, or 0 if nobody had asked */
	uint32_t length;
	uint32_t annex_length; /* of what follows the payload: see struct transfer_order */
	uint32_t charge;       /* against the socket's buffer */
	uint16_t port;
};

_Static_assert(sizeof(struct record) == CACHE_LINE, "payloads start on a cache line");

struct queue {
	alignas(CACHE_LINE) _Atomic uint64_t tails[QUEUE_LANES];
	uint32_t offset, first_lane; /* in the segment */
	bool reads_in_place;

	alignas(CACHE_LINE) _Atomic uint64_t heads[QUEUE_LANES];
	/* If reads_in_place: writers keep off what lies between this and the head. */
	_Atomic uint64_t floors[QUEUE_LANES];

	alignas(CACHE_LINE) _Atomic uint64_t last_ticket;
	struct {
		pthread_mutex_t lock;
		bool should_restart;
	} lanes[QUEUE_LANES];
};

/* A mutex that processes share, and that the kernel marks when its holder dies. */
void robust_lock_init(pthread_mutex_t *lock);
bool robust_lock_is_held(const pthread_mutex_t *lock);

/* The queue is all zero, and the @index'th in the header of @segment. */
void queue_init(struct queue *queue, const void *segment, unsigned index, bool reads_in_place);

/* The node has a lane to itself, so programs never hold it up. */
enum writer {
	WRITER_PROGRAM,
	WRITER_NODE,
};

struct reservation {
	unsigned lane;
	struct record *record;
	void *payload;
};

/*
 * Makes room for a record like @model and what follows it. ENOBUFS if there is none, and EBUSY if
 * all lanes are being written. One of the next two must follow.
 */
int queue_reserve(struct queue *queue, enum writer writer, const struct record *model,
		  struct reservation *room);
/* Returns the message's ticket. Has the order of a full fence. */
uint64_t queue_publish(struct queue *queue, const struct reservation *room);
void queue_abandon(struct queue *queue, const struct reservation *room);

/* For the node: all three steps, for a payload that is in one piece. */
bool queue_push(struct queue *queue, const struct record *model, const void *payload);

struct front {
	struct record record;
	/* Another reader may take the message, and then these bytes change at any time. */
	const void *payload;
	const struct record *original;
	unsigned lane;
	uint64_t head;
};

/* The oldest message. False if there is none. */
bool queue_peek(struct queue *queue, struct front *front);
/* Whether nobody has taken it yet, so that what was read of the payload is good. */
bool queue_still_has(struct queue *queue, const struct front *front);
/* False if another reader was first. Has the order of a full fence. */
bool queue_take(struct queue *queue, const struct front *front);
/* Calls @visit for the messages that are there, unless readers get in the way. */
void queue_walk(struct queue *queue, void (*visit)(void *context, const struct record *record),
		void *context);

struct queue_load {
	uint32_t charge, messages;
};

struct queue_load queue_load(const struct queue *queue);

static inline bool queue_is_empty(const struct queue *queue)
{
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		if (queue->heads[lane] != queue->tails[lane])
			return false;
	}
	return true;
}

/* Gives the pages of its empty lanes back to the system. */
void queue_trim(struct queue *queue);
