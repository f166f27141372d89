/*
 * First steps are taken out, and then each one's range is halved, for as long as the program fails
 * in the same way. Where the failure hangs on a race, the smallest schedule may not be one that
 * repeats it, so broader ones are tried too.
 */
#include "cli/cli.h"
#include "cli/explore/explorer.h"
#include "host/system.h"

#define CONFIRMATIONS 10
/* Each of these takes the whole time limit. */
#define HANG_CONFIRMATIONS 4
#define TRIES_WITHOUT_A_STEP 2
#define FAILURES_TO_NARROW 2
#define NARROWING_TIME (10 * SECOND)

/* If it fails as the finding did, it becomes the finding's schedule. */
static bool repeats(struct explorer *explorer, struct finding *finding,
		    const struct schedule *schedule)
{
	const struct outcome *outcome = run_schedule(explorer, schedule, PATIENCE_TO_REPEAT, NULL);

	if (outcome->ending != finding->outcome.ending)
		return false;
	finding->schedule = *schedule;
	finding->outcome = *outcome;
	return true;
}

static struct schedule subset(const struct schedule *schedule, uint32_t steps)
{
	struct schedule part = { .seed = schedule->seed };

	for (unsigned i = 0; i < schedule->count; i++) {
		if (steps & 1U << i)
			part.steps[part.count++] = schedule->steps[i];
	}
	return part;
}

static void remove_unfired(struct finding *finding)
{
	uint32_t kept = finding->outcome.fired;

	for (unsigned i = 0; i < finding->schedule.count; i++)
		kept |= (uint32_t)!step_is_rule(&finding->schedule.steps[i]) << i;
	if (kept)
		finding->schedule = subset(&finding->schedule, kept);
}

/* There are few enough subsets to try them all, the smaller first. */
static void remove_steps(struct explorer *explorer, struct finding *finding)
{
	const struct schedule whole = finding->schedule;
	unsigned all = (1U << whole.count) - 1, tried = 0;

	for (unsigned size = 1; size < whole.count; size++) {
		for (uint32_t steps = 1; steps < all; steps++) {
			struct schedule part = subset(&whole, steps);

			if (part.count != size)
				continue;
			report_progress("shrinking", tried++, all);
			for (unsigned i = 0; i < TRIES_WITHOUT_A_STEP; i++) {
				if (repeats(explorer, finding, &part))
					return;
			}
		}
	}
}

static bool take_half(struct explorer *explorer, struct finding *finding, unsigned step,
		      bool keeps_upper)
{
	struct schedule half = finding->schedule;
	struct finding attempt = *finding;

	if (!step_halve(&half.steps[step], keeps_upper))
		return false;
	for (unsigned i = 0; i < FAILURES_TO_NARROW; i++) {
		if (!repeats(explorer, &attempt, &half))
			return false;
	}
	*finding = attempt;
	return true;
}

static void narrow(struct explorer *explorer, struct finding *finding)
{
	uint64_t deadline = host_now() + NARROWING_TIME;

	for (unsigned step = 0; step < finding->schedule.count; step++) {
		report_progress("narrowing", step, finding->schedule.count);
		while (host_now() < deadline && (take_half(explorer, finding, step, false) ||
						 take_half(explorer, finding, step, true)))
			continue;
	}
}

/* Counts how often it fails, and keeps it in @best if that is more often. */
static void confirm(struct explorer *explorer, struct finding *candidate, struct finding *best)
{
	const struct schedule schedule = candidate->schedule;
	unsigned runs =
		candidate->outcome.ending == ENDING_HANG ? HANG_CONFIRMATIONS : CONFIRMATIONS;

	if (is_dependable(best))
		return;
	candidate->runs = candidate->failures = 0;
	while (candidate->runs < runs && !explorer->halt) {
		report_progress("confirming", candidate->runs, runs);
		candidate->failures += repeats(explorer, candidate, &schedule);
		candidate->runs += !explorer->halt;
	}
	if (candidate->failures > best->failures || !best->runs)
		*best = *candidate;
}

static bool change_all(struct schedule *schedule, bool (*change)(struct step *step))
{
	bool has_changed = false;

	for (unsigned i = 0; i < schedule->count; i++)
		has_changed |= change(&schedule->steps[i]);
	return has_changed;
}

void shrink(struct explorer *explorer, struct finding *finding)
{
	struct finding narrowed, longer, broad;

	remove_unfired(finding);
	remove_steps(explorer, finding);
	narrowed = broad = *finding;
	if (finding->outcome.ending != ENDING_HANG)
		narrow(explorer, &narrowed);
	/* A delay that is only just long enough here may not be on another machine. */
	longer = narrowed;
	if (change_all(&longer.schedule, step_lengthen))
		confirm(explorer, &longer, finding);
	confirm(explorer, &narrowed, finding);
	confirm(explorer, &broad, finding);
	if (change_all(&broad.schedule, step_widen))
		confirm(explorer, &broad, finding);
	if (change_all(&broad.schedule, step_lengthen))
		confirm(explorer, &broad, finding);
}
