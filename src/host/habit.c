#include "host/habit.h"

#include "host/host.h"

#define BYTES_PER_TRIAL (4U << 20)

/*
 * What a rival may cost, in percent of the way that it is to replace. Streaming moves work to the
 * receiver, so it has to win by a margin, and keep a wider one: a lone chunk of another kind costs
 * more than one of many.
 */
static unsigned most_percent(const struct habit *habit)
{
	if (habit->rival == WAY_STREAMING)
		return 50;
	return habit->way == WAY_STREAMING ? 300 : 75;
}

/* One result may be an interrupt's doing, so a second trial follows at once. */
static void judge(struct habit *habit, uint64_t cost)
{
	bool has_won = 100 * cost < most_percent(habit) * habit->usual_cost;

	if (has_won && habit->has_doubt)
		habit->way = habit->rival;
	habit->has_doubt = has_won && !habit->has_doubt;
	habit->phase = habit->has_doubt ? HABIT_TIMING_WAY : HABIT_SETTLED;
	habit->bytes = 0;
}

enum way habit_begin(struct habit *habit)
{
	if (likely(habit->phase == HABIT_SETTLED))
		return habit->way;
	habit->started_at = host_now();
	return habit->phase == HABIT_TIMING_RIVAL ? habit->rival : habit->way;
}

void habit_end(struct habit *habit, size_t length, unsigned ways)
{
	if (likely(habit->phase == HABIT_SETTLED)) {
		habit->bytes += length;
		if (habit->bytes < BYTES_PER_TRIAL)
			return;
		do
			habit->rival = (habit->rival + 1) % ways;
		while (habit->rival == habit->way);
		habit->phase = HABIT_TIMING_WAY;
		return;
	}

	uint64_t cost = (host_now() - habit->started_at) * BYTES_PER_TRIAL / length;

	if (habit->phase == HABIT_TIMING_RIVAL) {
		judge(habit, cost);
	} else {
		habit->usual_cost = cost;
		habit->phase = HABIT_TIMING_RIVAL;
	}
}
