/* A treap: a search tree by begin, and a heap by random priority, which keeps it balanced. */
#include "base/intervals.h"

static uint64_t reach_of(const struct interval *interval)
{
	return interval ? interval->reach : 0;
}

/* Returns whether that has changed it. */
static bool update_reach(struct interval *interval)
{
	uint64_t before = interval->reach;
	uint64_t below = MAX(reach_of(interval->children[0]), reach_of(interval->children[1]));

	interval->reach = MAX(interval->end, below);
	return interval->reach != before;
}

static void replace(struct intervals *set, const struct interval *old, struct interval *fresh)
{
	struct interval *parent = old->parent;

	if (parent)
		parent->children[parent->children[1] == old] = fresh;
	else
		set->root = fresh;
	if (fresh)
		fresh->parent = parent;
}

/* Makes its parent its child. */
static void lift(struct intervals *set, struct interval *interval)
{
	struct interval *parent = interval->parent;
	bool side = parent->children[1] == interval;
	struct interval *between = interval->children[!side];

	replace(set, parent, interval);
	parent->children[side] = between;
	if (between)
		between->parent = parent;
	interval->children[!side] = parent;
	parent->parent = interval;
	interval->reach = parent->reach;
	update_reach(parent);
}

void intervals_insert(struct intervals *set, struct interval *interval)
{
	struct interval **place = &set->root, *parent = NULL;

	while (*place) {
		parent = *place;
		parent->reach = MAX(parent->reach, interval->end);
		place = &parent->children[interval->begin >= parent->begin];
	}
	set->dice = set->dice * 1664525 + 1013904223;
	*interval = (struct interval){ interval->begin, interval->end, parent,
				       .reach = interval->end, .priority = set->dice };
	*place = interval;
	while (interval->parent && interval->parent->priority < interval->priority)
		lift(set, interval);
}

void intervals_remove(struct intervals *set, struct interval *interval)
{
	struct interval **children = interval->children;

	while (children[0] && children[1])
		lift(set, children[children[1]->priority > children[0]->priority]);
	replace(set, interval, children[0] ?: children[1]);
	for (struct interval *above = interval->parent; above && update_reach(above);)
		above = above->parent;
}

#define PEEK(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)

/* If the left reaches far enough and still has no overlap, all on the right begin too late. */
static struct interval *find_below(struct interval *interval, uint64_t begin, uint64_t end)
{
	while (interval && PEEK(interval->reach) > begin) {
		struct interval *left = PEEK(interval->children[0]);

		if (left && PEEK(left->reach) > begin)
			interval = left;
		else if (PEEK(interval->begin) >= end)
			return NULL;
		else if (PEEK(interval->end) > begin)
			return interval;
		else
			interval = PEEK(interval->children[1]);
	}
	return NULL;
}

struct interval *intervals_find(const struct intervals *set, uint64_t begin, uint64_t end)
{
	return begin < end ? find_below(PEEK(set->root), begin, end) : NULL;
}

struct interval *intervals_find_next(const struct interval *after, uint64_t begin, uint64_t end)
{
	for (;;) {
		struct interval *next = find_below(after->children[1], begin, end);

		if (next)
			return next;
		while (after->parent && after->parent->children[1] == after)
			after = after->parent;
		next = after->parent;
		if (!next || next->begin >= end)
			return NULL;
		if (next->end > begin)
			return next;
		after = next;
	}
}
