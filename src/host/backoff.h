/* A habit that is given up, for twice as long each time, while it does not pay. */
#pragma once

#include "base/base.h"

#define LONGEST_BACKOFF_FACTOR 512

struct backoff {
	uint64_t until, period;
};

static inline void backoff_extend(struct backoff *backoff, uint64_t now, uint64_t shortest)
{
	backoff->period =
		MIN(MAX(2 * backoff->period, shortest), shortest * LONGEST_BACKOFF_FACTOR);
	backoff->until = now + backoff->period;
}
