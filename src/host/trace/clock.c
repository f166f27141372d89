#include "host/trace/clock.h"

#include "host/host.h"

#define REACH (20 * MICROSECOND)
#define RATING_PERIOD MILLISECOND
/* A reading that takes longer has been interrupted. */
#define MOST_TICKS_TO_READ 1000

/* The counter may jump, as at a suspend or between processors. So two rates have to agree. */
static bool rate(struct trace_clock *clock)
{
	uint64_t time = clock->latest.time - clock->last_rated.time;
	uint64_t ticks = clock->latest.ticks - clock->last_rated.ticks, earlier = clock->rate;

	clock->last_rated = clock->latest;
	clock->rate = (time << TRACE_CLOCK_SHIFT) / MAX(ticks, 1);
	return MAX(clock->rate, earlier) - MIN(clock->rate, earlier) < clock->rate / 1000;
}

OUT_OF_LINE uint64_t trace_clock_set(struct trace_clock *clock)
{
	uint64_t before = processor_ticks(), time = host_now(), ticks = processor_ticks();

	if (ticks - before > MOST_TICKS_TO_READ)
		return time;
	clock->latest = (struct clock_reading){ ticks, time };
	if (time - clock->last_rated.time >= RATING_PERIOD)
		clock->reach = rate(clock) ? (REACH << TRACE_CLOCK_SHIFT) / clock->rate : 0;
	return time;
}
