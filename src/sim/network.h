/*
 * A virtual clock, and a network that carries strings of bytes between numbered nodes. It loses,
 * duplicates, reorders and delays them as its seed decides. Time passes only in network_advance():
 *
 *	while (there is a deadline, or network_next_arrival() != NEVER) {
 *		frame = network_advance(network, the earliest deadline);
 *		if (frame)
 *			hand it to node frame->to, and free it;
 *		else
 *			fire the timers that are due at network->now;
 *	}
 */
#pragma once

#include "base/list.h"
#include "sim/random.h"

/* All zero is a perfect network. The conditions may change at any time. */
struct network_conditions {
	unsigned loss_percent, duplicate_percent, reorder_percent;
	uint64_t latency;
	uint64_t jitter;	/* up to this much more, with the order kept */
	uint64_t reorder_delay; /* up to this much more for a duplicate, or a frame that strays */
};

struct frame {
	struct list link;
	uint64_t arrival;
	unsigned to;
	size_t size;
	_Alignas(max_align_t) uint8_t bytes[];
};

struct network {
	uint64_t now;
	struct random random;
	struct network_conditions conditions;
	struct list frames;    /* in flight, by arrival */
	uint64_t last_arrival; /* of the frames that keep their order */
};

void network_init(struct network *network, uint64_t seed,
		  const struct network_conditions *conditions);
/* Frees what is still in flight. */
void network_finish(struct network *network);

void network_send(struct network *network, unsigned to, const void *bytes, size_t size);
/* Arrives once, after exactly @delay, whatever the conditions. */
void network_schedule(struct network *network, uint64_t delay, unsigned to, const void *bytes,
		      size_t size);

uint64_t network_next_arrival(const struct network *network);
/*
 * Moves the clock to the next arrival and returns that frame, for the caller to free(); or, if
 * @deadline comes first, moves it there and returns NULL. The clock never goes back, or to NEVER.
 */
struct frame *network_advance(struct network *network, uint64_t deadline);

/* Frees each frame on the list, and leaves it empty. */
void frames_free(struct list *frames);

/* Zeroed memory. A simulation that runs out of it aborts. */
void *sim_allocate(size_t size) __attribute__((returns_nonnull));
