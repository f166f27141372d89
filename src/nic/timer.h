/* Deadlines, in a binary heap. Room is reserved ahead, so arming a timer never allocates. */
#pragma once

#include "base/base.h"

struct timer {
	uint64_t deadline;
	uint32_t place; /* in the heap, from 1; 0 while disarmed */
};

struct timer_heap {
	struct timer **timers; /* from index 1 */
	uint32_t count, capacity;
};

/* Makes room for @count timers. False if memory is short. */
bool timer_heap_reserve(struct timer_heap *heap, uint32_t count);
void timer_heap_free(struct timer_heap *heap);

static inline uint64_t timer_heap_deadline(const struct timer_heap *heap)
{
	return heap->count ? heap->timers[1]->deadline : NEVER;
}

/* Disarms and returns a timer that is due, or NULL. */
struct timer *timer_heap_pop(struct timer_heap *heap, uint64_t now);

static inline bool timer_is_armed(const struct timer *timer)
{
	return timer->place != 0;
}

/* Both work on a timer in either state. */
void timer_arm(struct timer_heap *heap, struct timer *timer, uint64_t deadline);
void timer_disarm(struct timer_heap *heap, struct timer *timer);
