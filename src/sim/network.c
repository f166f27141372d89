#include "sim/network.h"

#include <stdlib.h>
#include <string.h>

static struct frame *frame_of(struct list *link)
{
	return container_of(link, struct frame, link);
}

void *sim_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

void network_init(struct network *network, uint64_t seed,
		  const struct network_conditions *conditions)
{
	*network = (struct network){ .random = { seed }, .conditions = *conditions };
	list_init(&network->frames);
}

void frames_free(struct list *frames)
{
	list_for_each(link, frames)
		free(frame_of(link));
	list_init(frames);
}

void network_finish(struct network *network)
{
	frames_free(&network->frames);
}

void network_schedule(struct network *network, uint64_t delay, unsigned to, const void *bytes,
		      size_t size)
{
	struct frame *frame = sim_allocate(sizeof(*frame) + size);
	struct list *later = &network->frames;

	frame->arrival = network->now + delay;
	frame->to = to;
	frame->size = size;
	memcpy(frame->bytes, bytes, size);
	while (later->prev != &network->frames && frame_of(later->prev)->arrival > frame->arrival)
		later = later->prev;
	list_append(later, &frame->link);
}

static uint64_t up_to(struct network *network, uint64_t most)
{
	return random_between(&network->random, 0, most);
}

void network_send(struct network *network, unsigned to, const void *bytes, size_t size)
{
	const struct network_conditions *conditions = &network->conditions;
	uint64_t arrival = network->now + conditions->latency + up_to(network, conditions->jitter);
	uint64_t delay;

	if (random_chance(&network->random, conditions->loss_percent))
		return;
	network->last_arrival = MAX(network->last_arrival, arrival);
	delay = network->last_arrival - network->now;
	if (random_chance(&network->random, conditions->duplicate_percent))
		network_schedule(network, delay + up_to(network, conditions->reorder_delay), to,
				 bytes, size);
	if (random_chance(&network->random, conditions->reorder_percent))
		delay += up_to(network, conditions->reorder_delay);
	network_schedule(network, delay, to, bytes, size);
}

uint64_t network_next_arrival(const struct network *network)
{
	return list_is_empty(&network->frames) ? NEVER : frame_of(network->frames.next)->arrival;
}

struct frame *network_advance(struct network *network, uint64_t deadline)
{
	uint64_t arrival = network_next_arrival(network), next = MIN(arrival, deadline);

	if (next == NEVER)
		return NULL;
	network->now = MAX(network->now, next);
	return arrival <= network->now ? frame_of(list_pop(&network->frames)) : NULL;
}
