/*
 * Regions by the addresses of their memory, for the calls that unmap it.
 *
 * Those come from any thread, from inside allocators and from signal handlers, so a reader may not
 * wait for the writer. Hence there are two copies: the writer sends readers to one while it changes
 * the other. A reader that it overtakes starts again, and meanwhile meets only stale extents, since
 * none is freed before the map is.
 */
#pragma once

#include "base/intervals.h"

struct region;

struct extent {
	struct interval copies[2]; /* empty while it is not in the map */
	union {
		struct region *region;
		struct extent *next_spare;
	};
};

/* Empty when zeroed. */
struct address_map {
	_Atomic uint64_t version; /* its lowest bit names the copy to read */
	struct intervals copies[2];
	struct extent *spares;
};

/* An empty extent, or NULL if memory is short. */
struct extent *address_map_take(struct address_map *map, struct region *region);
/* The range may be empty. */
void address_map_move(struct address_map *map, struct extent *extent, uintptr_t begin,
		      uintptr_t end);
void address_map_give_back(struct address_map *map, struct extent *extent);
/* Every extent has been given back, and no reader is left. */
void address_map_finish(struct address_map *map);

/* The extents that overlap a range, in order of address. @after is NULL for the first. */
struct extent *address_map_next(const struct address_map *map, const struct extent *after,
				uintptr_t begin, uintptr_t end);

/* The one call that needs no lock. */
bool address_map_overlaps(const struct address_map *map, uintptr_t begin, uintptr_t end);
