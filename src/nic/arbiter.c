#include "nic/arbiter.h"

/* Clocks tick this often for a unit of cost, so that dividing by a weight loses next to nothing. */
#define TICKS 256
/* The clock starts here, above any credit, and starts over long before it reaches the weight. */
#define CLOCK_START (UINT64_C(1) << 40)
#define CLOCK_END (UINT64_C(1) << 55)
#define PRIORITY_SHIFT 56

void arbiter_init(struct arbiter *arbiter, enum policy policy, uint32_t credit)
{
	*arbiter = (struct arbiter){ .policy = policy, .credit = credit, .clock = CLOCK_START };
	list_init(&arbiter->queue);
}

void arbiter_finish(struct arbiter *arbiter)
{
	timer_heap_free(&arbiter->ranks);
}

bool arbiter_reserve(struct arbiter *arbiter, uint32_t count)
{
	return timer_heap_reserve(&arbiter->ranks, count);
}

static void forget_ranks(struct arbiter *arbiter)
{
	while (timer_heap_pop(&arbiter->ranks, NEVER))
		continue;
}

void arbiter_set_policy(struct arbiter *arbiter, enum policy policy)
{
	if (policy != arbiter->policy)
		forget_ranks(arbiter);
	arbiter->policy = policy;
}

void contender_init(struct contender *contender, uint8_t weight)
{
	*contender = (struct contender){ .weight = weight };
	list_init(&contender->link);
}

int arbiter_check_weight(unsigned weight, struct refusal *why)
{
	if (weight < 1 || weight > WEIGHT_MAX)
		return refuse(why, EINVAL, "the weight is %u, and must be from 1 to %u", weight,
			      WEIGHT_MAX);
	return 0;
}

void arbiter_set_weight(struct arbiter *arbiter, struct contender *contender, uint8_t weight)
{
	contender->weight = weight;
	if (timer_is_armed(&contender->rank)) {
		arbiter_leave(arbiter, contender);
		arbiter_join(arbiter, contender);
	}
}

static uint64_t ticks(const struct contender *contender, uint32_t cost)
{
	return (uint64_t)cost * TICKS / contender->weight;
}

/* Each arrival takes a tick, so that equals keep their order. */
static uint64_t rank(struct arbiter *arbiter, struct contender *contender)
{
	uint64_t now = arbiter->clock++, earliest = now - ticks(contender, arbiter->credit);

	if (arbiter->policy == POLICY_PRIORITY)
		return (uint64_t)(WEIGHT_MAX - contender->weight) << PRIORITY_SHIFT | now;
	/* One that is far ahead has slept through the clock's starting over. */
	if (contender->clock < earliest || contender->clock > now + CLOCK_START)
		contender->clock = earliest;
	return contender->clock + ticks(contender, TURN_COST);
}

static struct contender *contender_at(struct list *link)
{
	return container_of(link, struct contender, link);
}

static OUT_OF_LINE struct contender *best_ranked(struct arbiter *arbiter)
{
	struct list *queue = &arbiter->queue, *link = queue;

	if (arbiter->clock > CLOCK_END) {
		forget_ranks(arbiter);
		arbiter->clock = CLOCK_START;
	}
	while (link->prev != queue && !timer_is_armed(&contender_at(link->prev)->rank))
		link = link->prev;
	for (; link != queue; link = link->next)
		timer_arm(&arbiter->ranks, &contender_at(link)->rank,
			  rank(arbiter, contender_at(link)));
	return container_of(timer_heap_pop(&arbiter->ranks, NEVER), struct contender, rank);
}

struct contender *arbiter_next(struct arbiter *arbiter)
{
	struct contender *winner = likely(arbiter->policy == POLICY_ROUND_ROBIN) ?
					   contender_at(arbiter->queue.next) :
					   best_ranked(arbiter);

	list_remove(&winner->link);
	return winner;
}

void arbiter_charge(struct arbiter *arbiter, struct contender *contender, uint32_t cost)
{
	if (likely(arbiter->policy != POLICY_WEIGHTED) || !cost)
		return;
	arbiter->clock = MAX(arbiter->clock, contender->clock);
	contender->clock += ticks(contender, cost);
}
