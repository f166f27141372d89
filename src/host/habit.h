/*
 * How to copy many kilobytes between cores. Which way is fastest differs by a factor of three, and
 * depends on the processor, on whether the cores share a cache, and even on the pair of pages.
 * Threads and virtual CPUs move, so whoever copies keeps timing its way against another.
 */
#pragma once

#include "host/copy.h"

/* See copy.h. Not everybody may use the last. */
enum way {
	WAY_STRING,
	WAY_VECTOR,
	WAY_STREAMING,
};

/* All zero at first. */
struct habit {
	uint8_t way, rival; /* enum way */
	enum {
		HABIT_SETTLED,
		HABIT_TIMING_WAY,
		HABIT_TIMING_RIVAL
	} phase;
	bool has_doubt; /* the last trial spoke for the rival */
	size_t bytes;	/* since that */
	uint64_t started_at, usual_cost;
};

/* These go around each copy. @ways is how many there are to choose from. */
enum way habit_begin(struct habit *habit);
void habit_end(struct habit *habit, size_t length, unsigned ways);
