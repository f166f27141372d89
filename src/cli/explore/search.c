#include "cli/cli.h"
#include "cli/explore/explorer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_TIME_LIMIT (60 * SECOND)
#define LEAST_TIME_LIMIT (2 * SECOND)
#define ALLOWED_SLOWDOWN 10
/* Failures that are shrunk in the hope of one that repeats every time. */
#define MOST_SHRINKINGS 3
/* Fault-free runs after a finding: more, if that is itself as fitful as a flaky program. */
#define CONTROLS_IF_DEPENDABLE 6
#define CONTROLS_IF_FITFUL 30
#define RECORDING_ATTEMPTS 10

static const struct schedule no_faults;

struct search {
	struct explorer *explorer;
	struct survey *surveys[SURVEYS];
	struct finding clean; /* the fault-free runs */
	struct finding best;
	unsigned runs, rules, firings, tolerated, shrinkings;
};

uint64_t time_limit(const struct explorer *explorer, const struct schedule *schedule,
		    enum patience patience)
{
	if (explorer->options.time_limit)
		return explorer->options.time_limit;
	if (!explorer->usual_duration)
		return FIRST_TIME_LIMIT;
	return patience * (LEAST_TIME_LIMIT + ALLOWED_SLOWDOWN * explorer->usual_duration) +
	       2 * schedule_cost(schedule);
}

const struct outcome *run_schedule(struct explorer *explorer, const struct schedule *schedule,
				   enum patience patience, struct survey *survey)
{
	char rules[MOST_STEPS * RULE_TEXT_SIZE + 1] = "", *end = rules;
	struct schedule_text text;
	struct trial trial = {
		.arguments = run_arguments(&explorer->options, schedule, &text, false),
		.rules = schedule->count ? rules : NULL,
		.time_limit = time_limit(explorer, schedule, patience),
		.survey = survey,
	};

	/* A line for each step, so that the bits of `fired` are theirs. */
	for (unsigned i = 0; i < schedule->count; i++)
		end = stpcpy(stpcpy(end, step_is_rule(&schedule->steps[i]) ? text.steps[i] : ""),
			     "\n");

	const struct outcome *outcome = trial_run(&trial);

	free(trial.arguments);
	if (outcome->ending >= ENDING_UNSTARTED)
		explorer->halt = outcome;
	return outcome;
}

/* Returns how long it took. Under a survey, as under any rule, the device takes no short cuts. */
static uint64_t run_clean(struct search *search, struct survey *survey)
{
	const struct outcome *outcome =
		run_schedule(search->explorer, &no_faults, PATIENCE_TO_FIND, survey);

	if (search->explorer->halt)
		return 0;
	search->clean.runs++;
	if (outcome->ending != ENDING_PASS) {
		search->clean.failures++;
		search->clean.outcome = *outcome;
		search->clean.fails_unwatched |= !survey;
	}
	return outcome->duration;
}

static bool may_go_on(const struct search *search)
{
	return !search->explorer->halt && !search->clean.failures;
}

/* After a failure it goes on, to tell a flaky program from a broken one; but not after a hang. */
static void take_surveys(struct search *search)
{
	uint64_t longest = 0;

	for (unsigned i = 0; i <= SURVEYS && search->clean.outcome.ending != ENDING_HANG; i++) {
		if (i)
			search->surveys[i - 1] = survey_create(search->explorer->options.fatal);
		report_progress("no faults", i, SURVEYS + 1);

		uint64_t duration = run_clean(search, i ? search->surveys[i - 1] : NULL);

		longest = MAX(longest, duration);
	}
	search->explorer->usual_duration = longest;
}

static void run_controls(struct search *search, unsigned count)
{
	struct survey *scratch = survey_create(false);

	for (unsigned i = 0; i < count && may_go_on(search); i++) {
		report_progress("no faults", i, count);
		scratch->process_count = 0;
		run_clean(search, i % 2 ? NULL : scratch);
	}
}

static bool is_better(const struct finding *finding, const struct finding *best)
{
	return !best->schedule.count ||
	       finding->failures * MAX(best->runs, 1) > best->failures * finding->runs;
}

static void investigate(struct search *search, const struct schedule *schedule,
			const struct outcome *outcome)
{
	struct finding finding = { *schedule, *outcome };

	report_line("in run %u the program %s; shrinking", search->runs, ending_text(outcome));
	/* An earlier run may have left something in the way of all that follow. */
	run_controls(search, 1);
	if (!search->clean.failures)
		shrink(search->explorer, &finding);
	if (is_better(&finding, &search->best))
		search->best = finding;
	search->shrinkings++;
}

static void try_schedule(struct search *search)
{
	struct explorer *explorer = search->explorer;
	const struct aims *aims = &explorer->dealer.aims;
	bool is_fatal = aims->fatal.count && (search->runs % 2 || !aims->survivable.count);
	struct schedule schedule = schedule_draw(&explorer->dealer, is_fatal);
	const struct outcome *outcome = run_schedule(explorer, &schedule, PATIENCE_TO_FIND, NULL);

	if (explorer->halt)
		return;
	search->runs++;
	search->firings += __builtin_popcount(outcome->fired);
	for (unsigned i = 0; i < schedule.count; i++)
		search->rules += step_is_rule(&schedule.steps[i]);
	if (is_fatal && outcome->fired & 1 && outcome->ending == ENDING_FAILURE)
		search->tolerated++;
	else if (outcome->ending != ENDING_PASS)
		investigate(search, &schedule, outcome);
}

/* False, with the reason given, if there is nothing. */
static bool find_aims(struct search *search)
{
	struct explorer *explorer = search->explorer;
	struct aims *aims = &explorer->dealer.aims;
	const char *name = explorer->options.program[0];

	aims_find(aims, search->surveys, explorer->options.fatal);
	if (!aims->processes) {
		report_line("nothing to explore: %s uses no RDMA device, nor RDS with --net", name);
		return false;
	}
	if (!aims->survivable.count && !aims->fatal.count) {
		report_line("nothing to explore: %s has no RDMA traffic", name);
		return false;
	}
	report_line("with no fault it passes in %s, with %u active QP%s in %u process%s: "
		    "%u kinds and places of fault to try",
		    duration_text(explorer->usual_duration), aims->conns,
		    aims->conns == 1 ? "" : "s", aims->processes, aims->processes == 1 ? "" : "es",
		    aims->survivable.count + aims->fatal.count);
	return true;
}

static void report_nothing(const struct search *search)
{
	const struct aims *aims = &search->explorer->dealer.aims;
	unsigned tried = MIN(aims->survivable.dealt, aims->survivable.count) +
			 MIN(aims->fatal.dealt, aims->fatal.count);

	printf("Nothing found in %u run%s with seed %u: %u of %u rules fired, "
	       "at %u of %u kinds and places.\n",
	       search->runs, search->runs == 1 ? "" : "s", search->explorer->options.seed,
	       search->firings, search->rules, tried, aims->survivable.count + aims->fatal.count);
	if (search->tolerated)
		printf("In %u of them the program failed after a fatal fault, as it may.\n",
		       search->tolerated);
}

/* Each run empties the files of --trace and --pcap, and the user wants those of a failure. */
static void record_failure(struct search *search)
{
	struct finding *best = &search->best;

	for (unsigned i = 0; i < RECORDING_ATTEMPTS && may_go_on(search); i++) {
		report_progress("recording", i, RECORDING_ATTEMPTS);

		const struct outcome *outcome =
			run_schedule(search->explorer, &best->schedule, PATIENCE_TO_REPEAT, NULL);

		if (outcome->ending == best->outcome.ending) {
			best->outcome = *outcome;
			report_line("the recording is of the failing run below");
			return;
		}
	}
	report_line("the recording is of a run that did not fail in this way");
}

static int conclude(const struct search *search)
{
	const struct explorer *explorer = search->explorer;

	report_progress(NULL, 0, 0);
	if (explorer->halt && explorer->halt->ending == ENDING_UNSTARTED) {
		report_refusal(explorer->halt);
		return explorer->halt->exit_status;
	}
	if (explorer->halt)
		report_line("interrupted");
	if (search->clean.failures) {
		report_finding(explorer, &search->clean);
		return EXIT_FAILS_BY_ITSELF;
	}
	if (search->best.schedule.count) {
		report_finding(explorer, &search->best);
		return EXIT_FOUND;
	}
	if (search->runs)
		report_nothing(search);
	if (explorer->halt || search->firings)
		return EXIT_SUCCESS;
	return fail(EXIT_NOTHING_TO_EXPLORE, "no rule fired, so nothing has been tested");
}

int explore(struct explorer *explorer)
{
	static struct search search;
	uint32_t runs = explorer->options.runs;

	search.explorer = explorer;
	dealer_seed(&explorer->dealer, explorer->options.seed);
	take_surveys(&search);
	if (may_go_on(&search) && !find_aims(&search))
		return EXIT_NOTHING_TO_EXPLORE;
	while (may_go_on(&search) && search.runs < runs && !is_dependable(&search.best) &&
	       search.shrinkings < MOST_SHRINKINGS) {
		report_progress("exploring", search.runs, runs);
		try_schedule(&search);
	}
	if (search.best.schedule.count)
		run_controls(&search, is_dependable(&search.best) ? CONTROLS_IF_DEPENDABLE :
								    CONTROLS_IF_FITFUL);
	if (search.best.schedule.count && explorer->options.records && may_go_on(&search))
		record_failure(&search);
	return conclude(&search);
}
