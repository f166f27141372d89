/* An intrusive set of intervals that may overlap. Calls take logarithmic time, and never fail. */
#pragma once

#include "base/base.h"

struct interval {
	uint64_t begin, end; /* begin < end */
	/* The rest is the set's. */
	struct interval *parent, *children[2];
	uint64_t reach; /* the greatest end here and below */
	uint32_t priority;
};

/* Empty when zeroed. */
struct intervals {
	struct interval *root;
	uint32_t dice;
};

void intervals_insert(struct intervals *set, struct interval *interval);
void intervals_remove(struct intervals *set, struct interval *interval);
/*
 * The first interval that overlaps this one, or NULL. During a change the answer may be wrong, but
 * it follows only pointers that the set has had.
 */
struct interval *intervals_find(const struct intervals *set, uint64_t begin, uint64_t end);
/* The next that does, in the order of their beginnings. */
struct interval *intervals_find_next(const struct interval *after, uint64_t begin, uint64_t end);

static inline bool intervals_overlap(uint64_t begin, uint64_t end, uint64_t other_begin,
				     uint64_t other_end)
{
	return MAX(begin, other_begin) < MIN(end, other_end);
}
