#include "nic/timer.h"

#include <stdlib.h>

bool timer_heap_reserve(struct timer_heap *heap, uint32_t count)
{
	if (count <= heap->capacity)
		return true;

	uint32_t capacity = round_up_to_power_of_two(count);
	struct timer **timers = reallocarray(heap->timers, capacity + 1, sizeof(struct timer *));

	if (!timers)
		return false;
	heap->timers = timers;
	heap->capacity = capacity;
	return true;
}

void timer_heap_free(struct timer_heap *heap)
{
	free(heap->timers);
	*heap = (struct timer_heap){ 0 };
}

static void put(struct timer_heap *heap, struct timer *timer, uint32_t place)
{
	heap->timers[place] = timer;
	timer->place = place;
}

/* Puts @timer into the hole at @place, or wherever above or below it belongs. */
static void settle(struct timer_heap *heap, struct timer *timer, uint32_t place)
{
	struct timer **timers = heap->timers;

	for (; place > 1 && timers[place / 2]->deadline > timer->deadline; place /= 2)
		put(heap, timers[place / 2], place);
	for (uint32_t child = 2 * place; child <= heap->count; child = 2 * place) {
		if (child < heap->count && timers[child + 1]->deadline < timers[child]->deadline)
			child++;
		if (timers[child]->deadline >= timer->deadline)
			break;
		put(heap, timers[child], place);
		place = child;
	}
	put(heap, timer, place);
}

void timer_arm(struct timer_heap *heap, struct timer *timer, uint64_t deadline)
{
	timer->deadline = deadline;
	settle(heap, timer, timer_is_armed(timer) ? timer->place : ++heap->count);
}

OUT_OF_LINE void timer_disarm(struct timer_heap *heap, struct timer *timer)
{
	if (!timer_is_armed(timer))
		return;

	struct timer *last = heap->timers[heap->count--];

	if (last != timer)
		settle(heap, last, timer->place);
	timer->place = 0;
}

struct timer *timer_heap_pop(struct timer_heap *heap, uint64_t now)
{
	if (!heap->count || heap->timers[1]->deadline > now)
		return NULL;

	struct timer *timer = heap->timers[1];

	timer_disarm(heap, timer);
	return timer;
}
