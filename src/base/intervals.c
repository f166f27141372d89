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

/* If the left reaches far enough and still has no overlap, all on the right begin too late. */
struct interval *intervals_find(const struct intervals *set, uint64_t begin, uint64_t end)
{
	struct interval *interval = set->root;

	while (interval && !intervals_overlap(interval->begin, interval->end, begin, end))
		interval = interval->children[reach_of(interval->children[0]) <= begin];
	return interval;
}
