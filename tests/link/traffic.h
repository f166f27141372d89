/* A seeded stream of WRITEs, READs and atomics of all sizes, enough to fill a channel. */
#pragma once

#include "link/harness.h"

struct traffic {
	struct side *side;
	uint64_t seed;
	uint64_t posted, completed, additions;
};

/* Impatient, and with the buffer that the stream needs. */
struct setup traffic_setup(void);
/* Fills the buffer. Both ends must have done so before either starts. */
void traffic_prepare(struct side *side, void *unused);
struct pair traffic_pair(void);

/* Fills the queue, and takes one completion. If that is a success, it checks the result. */
enum ibv_wc_status traffic_step(struct traffic *traffic);
/* Takes the remaining completions, which must all have this status. */
void traffic_drain(struct traffic *traffic, enum ibv_wc_status status);
/* A task that runs the stream until should_stop, counting its completions on the board. */
void traffic_until_told(struct side *side, void *seed);
