/*
 * The arbiter: several contenders want one gate, and it says whose turn it is.
 *
 * Contenders queue in order of arrival, which is all that round-robin needs. The other policies
 * also rank them in a heap, but not before the next decision, so that joining costs the same under
 * each. Weighted is fair queueing: a contender's own clock advances by its costs over its weight,
 * and the one that is furthest behind goes next.
 */
#pragma once

#include "base/list.h"
#include "base/refusal.h"
#include "nic/policy.h"
#include "nic/timer.h"

/* The least that a turn costs. */
#define TURN_COST 1024U

struct contender {
	struct list link;
	struct timer rank; /* the least goes next */
	uint64_t clock;
	uint8_t weight;
};

struct arbiter {
	struct list queue; /* the ranked, then those that have come since */
	enum policy policy;
	uint32_t credit; /* the cost that a contender may make up for, having been away */
	uint64_t clock;
	struct timer_heap ranks;
};

void arbiter_init(struct arbiter *arbiter, enum policy policy, uint32_t credit);
void arbiter_finish(struct arbiter *arbiter);
/* Makes room for @count contenders. False if memory is short. */
bool arbiter_reserve(struct arbiter *arbiter, uint32_t count);
void arbiter_set_policy(struct arbiter *arbiter, enum policy policy);

void contender_init(struct contender *contender, uint8_t weight);
int arbiter_check_weight(unsigned weight, struct refusal *why);
/* It holds from the next decision on. */
void arbiter_set_weight(struct arbiter *arbiter, struct contender *contender, uint8_t weight);

static inline bool arbiter_is_idle(const struct arbiter *arbiter)
{
	return list_is_empty(&arbiter->queue);
}

static inline bool contender_is_in(const struct contender *contender)
{
	return list_is_linked(&contender->link) || timer_is_armed(&contender->rank);
}

/* Harmless for a contender that is waiting already, as the next is for one that is not. */
static inline void arbiter_join(struct arbiter *arbiter, struct contender *contender)
{
	if (!list_is_linked(&contender->link))
		list_append(&arbiter->queue, &contender->link);
}

static inline void arbiter_leave(struct arbiter *arbiter, struct contender *contender)
{
	list_remove(&contender->link);
	if (unlikely(timer_is_armed(&contender->rank)))
		timer_disarm(&arbiter->ranks, &contender->rank);
}

/* Takes the winner out. The arbiter is not idle. */
struct contender *arbiter_next(struct arbiter *arbiter);
/* What the winner has made of its turn. */
void arbiter_charge(struct arbiter *arbiter, struct contender *contender, uint32_t cost);
