/* A schedule is the faults of one run: a few aims, each with a choice of when, and for how long. */
#pragma once

#include "cli/explore/aims.h"

struct step {
	const struct aim *aim;
	uint32_t first, last; /* of its matches */
	uint32_t rate;	      /* among those, in millionths; 0 for all */
	uint32_t offset;
	uint64_t duration;
	uint32_t weights; /* the seed of an order of arbitration */
};

struct schedule {
	struct step steps[MOST_STEPS];
	unsigned count;
	uint32_t seed;
};

/* A schedule as `verbatim run` takes it. */
struct schedule_text {
	char steps[MOST_STEPS][RULE_TEXT_SIZE];
	char seed[16]; /* empty if nothing depends on it */
};

struct dealer {
	struct aims aims;
	unsigned short random[3]; /* for nrand48(), whose sequence POSIX fixes */
};

void dealer_seed(struct dealer *dealer, uint32_t seed);
/* With @is_fatal its first step is fatal. The deck that it needs must not be empty. */
struct schedule schedule_draw(struct dealer *dealer, bool is_fatal);

void schedule_write(const struct schedule *schedule, struct schedule_text *text);
/* About the most by which it can lengthen a correct program's run. */
uint64_t schedule_cost(const struct schedule *schedule);
bool schedule_is_fatal(const struct schedule *schedule);

static inline bool step_is_rule(const struct step *step)
{
	return !(step->aim->fault->traits & TRAIT_SETTING);
}

/* These stay within what the aim allows. They are false if there is no change to make. */
bool step_halve(struct step *step, bool keeps_upper);
bool step_lengthen(struct step *step);
bool step_widen(struct step *step);
