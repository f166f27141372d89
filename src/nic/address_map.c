#include "nic/address_map.h"

#include <stdatomic.h>
#include <stdlib.h>

struct extent *address_map_take(struct address_map *map, struct region *region)
{
	struct extent *extent = map->spares ?: calloc(1, sizeof(*extent));

	if (!extent)
		return NULL;
	map->spares = extent->next_spare;
	extent->region = region;
	return extent;
}

/* Sends readers to the other copy, and returns the one that they have left. */
static unsigned divert_readers(struct address_map *map)
{
	uint64_t version = atomic_load_explicit(&map->version, memory_order_relaxed);

	/* Whoever sees the version sees a finished copy, and whoever sees a change, the version. */
	atomic_store_explicit(&map->version, version + 1, memory_order_release);
	atomic_thread_fence(memory_order_release);
	return version & 1;
}

void address_map_move(struct address_map *map, struct extent *extent, uintptr_t begin,
		      uintptr_t end)
{
	for (size_t i = 0; i < ARRAY_SIZE(map->copies); i++) {
		unsigned copy = divert_readers(map);
		struct interval *interval = &extent->copies[copy];

		if (interval->begin < interval->end)
			intervals_remove(&map->copies[copy], interval);
		interval->begin = begin;
		interval->end = end;
		if (begin < end)
			intervals_insert(&map->copies[copy], interval);
	}
}

void address_map_give_back(struct address_map *map, struct extent *extent)
{
	address_map_move(map, extent, 0, 0);
	extent->next_spare = map->spares;
	map->spares = extent;
}

void address_map_finish(struct address_map *map)
{
	while (map->spares) {
		struct extent *extent = map->spares;

		map->spares = extent->next_spare;
		free(extent);
	}
}

struct extent *address_map_next(const struct address_map *map, const struct extent *after,
				uintptr_t begin, uintptr_t end)
{
	struct interval *next = after ? intervals_find_next(&after->copies[0], begin, end) :
					intervals_find(&map->copies[0], begin, end);

	return next ? container_of(next, struct extent, copies[0]) : NULL;
}

bool address_map_overlaps(const struct address_map *map, uintptr_t begin, uintptr_t end)
{
	for (;;) {
		uint64_t version = atomic_load_explicit(&map->version, memory_order_acquire);
		bool overlaps = intervals_find(&map->copies[version & 1], begin, end);

		atomic_thread_fence(memory_order_acquire);
		if (version == atomic_load_explicit(&map->version, memory_order_relaxed))
			return overlaps;
	}
}
