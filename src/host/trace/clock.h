/*
 * host_now() waits for all the instructions before it, such as the copy of the last message, and
 * then costs as much as the rest of an event. This clock asks it every 20 microseconds, and goes
 * by the processor's counter in between.
 */
#pragma once

#include "base/base.h"

#define TRACE_CLOCK_SHIFT 16

/* All zero at first. */
struct trace_clock {
	struct clock_reading {
		uint64_t ticks, time;
	} latest, last_rated;
	uint64_t rate;	/* nanoseconds a tick, shifted left */
	uint64_t reach; /* the ticks after the latest reading for which that is trusted */
};

static inline uint64_t processor_ticks(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#else
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#endif
}

uint64_t trace_clock_set(struct trace_clock *clock);

/* It may be some tens of nanoseconds behind host_now(). */
static inline uint64_t trace_clock_now(struct trace_clock *clock)
{
	uint64_t ticks = processor_ticks() - clock->latest.ticks;

	if (unlikely(ticks >= clock->reach))
		return trace_clock_set(clock);
	return clock->latest.time + (ticks * clock->rate >> TRACE_CLOCK_SHIFT);
}
