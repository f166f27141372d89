/* The program's memory. */
#include "workload.h"

#include <stdlib.h>
#include <string.h>

/* Aligned to more than any page, so that a seed meets the same page boundaries in every run. */
#define ARENA_ALIGNMENT (2UL << 20)
#define MAX_GAP 24

void arena_init(struct world *world, size_t size)
{
	world->arena_size = round_up(size, ARENA_ALIGNMENT);
	world->arena = aligned_alloc(ARENA_ALIGNMENT, world->arena_size);
	world->mirror = malloc(world->arena_size);
	world->leaves = malloc(world->arena_size);
	if (!world->arena || !world->mirror || !world->leaves)
		abort();
}

void arena_free(struct world *world)
{
	free(world->arena);
	free(world->mirror);
	free(world->leaves);
}

static void store(struct world *world, uint8_t *bytes, const uint8_t *data, size_t length)
{
	if (data)
		memcpy(bytes, data, length);
	else
		random_fill(&world->random, bytes, length);
	memcpy(world->mirror + (bytes - world->arena), bytes, length);
}

uint8_t *arena_take(struct world *world, size_t length, size_t alignment)
{
	size_t gap = random_between(&world->random, 1, MAX_GAP);
	size_t begin = round_up(world->arena_used + gap, alignment);

	if (begin + length > world->arena_size)
		abort();
	store(world, world->arena + world->arena_used, NULL, begin + length - world->arena_used);
	memset(world->leaves + world->arena_used, LEAVE_NONE, begin + length - world->arena_used);
	world->arena_used = begin + length;
	return world->arena + begin;
}

void arena_allow(struct world *world, const uint8_t *bytes, size_t length, unsigned leave)
{
	memset(world->leaves + (bytes - world->arena), (int)leave, length);
}

struct buffer buffer_create(struct world *world, const struct node *node, uint32_t length,
			    unsigned most_sges)
{
	struct buffer buffer = { .length = length };
	unsigned count = random_between(&world->random, 1, most_sges);

	while (length) {
		uint32_t size = --count ? random_between(&world->random, 1, length) : length;

		buffer.sges[buffer.sge_count++] =
			(struct ibv_sge){ (uintptr_t)arena_take(world, size, 1), size,
					  node->region->key->lkey };
		length -= size;
	}
	return buffer;
}

void buffer_allow(struct world *world, const struct buffer *buffer, enum leave leave)
{
	for (unsigned i = 0; i < buffer->sge_count; i++)
		arena_allow(world, (uint8_t *)buffer->sges[i].addr, buffer->sges[i].length, leave);
}

void buffer_fill(struct world *world, const struct buffer *buffer, const uint8_t *data)
{
	for (unsigned i = 0; i < buffer->sge_count; i++) {
		store(world, (uint8_t *)buffer->sges[i].addr, data, buffer->sges[i].length);
		if (data)
			data += buffer->sges[i].length;
	}
}

bool buffer_holds(const struct buffer *buffer, uint32_t offset, const uint8_t *data,
		  uint32_t length)
{
	for (unsigned i = 0; i < buffer->sge_count; i++) {
		const struct ibv_sge *sge = &buffer->sges[i];
		uint32_t skipped = MIN(offset, sge->length),
			 size = MIN(length, sge->length - skipped);

		if (memcmp((uint8_t *)sge->addr + skipped, data, size) != 0)
			return false;
		offset -= skipped;
		data += size;
		length -= size;
	}
	return !length;
}
