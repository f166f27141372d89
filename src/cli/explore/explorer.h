/*
 * `verbatim explore`: what its parts share.
 *
 *	command.c   the options
 *	search.c    fault-free runs, then schedules until one fails, then fault-free runs again
 *	shrink.c    makes a failing schedule small and dependable
 *	report.c    the progress, and the result
 */
#pragma once

#include "cli/explore/schedule.h"
#include "cli/explore/trial.h"

enum {
	EXIT_FOUND = 1,
	EXIT_NOTHING_TO_EXPLORE = 3,
	EXIT_FAILS_BY_ITSELF = 4,
};

struct explore_options {
	uint32_t runs, seed;
	bool fatal, records;
	uint64_t time_limit; /* or 0 */
	/* Both end with NULL. */
	char **run_options, **program;
};

struct explorer {
	struct explore_options options;
	struct dealer dealer;
	uint64_t usual_duration; /* the longest of the first fault-free runs */
	/* Of a run after which there can be no other, or NULL. */
	const struct outcome *halt;
};

struct finding {
	struct schedule schedule; /* empty, for a failure with no fault */
	struct outcome outcome;	  /* of its latest failure */
	unsigned runs, failures;  /* since it was last changed */
	bool fails_unwatched;	  /* with no fault, and no survey either */
};

/* Returns the exit status. */
int explore(struct explorer *explorer);

/* A run that looks for a failure waits longer than one that repeats it. */
enum patience {
	PATIENCE_TO_REPEAT = 1,
	PATIENCE_TO_FIND = 3,
};

uint64_t time_limit(const struct explorer *explorer, const struct schedule *schedule,
		    enum patience patience);
const struct outcome *run_schedule(struct explorer *explorer, const struct schedule *schedule,
				   enum patience patience, struct survey *survey);
/*
 * The arguments of `verbatim run`, to be freed, which point into @text. A trial passes the rules in
 * another way.
 */
char **run_arguments(const struct explore_options *options, const struct schedule *schedule,
		     struct schedule_text *text, bool has_rules);

/* Leaves the best that it has, also if the explorer halts. */
void shrink(struct explorer *explorer, struct finding *finding);

static inline bool is_dependable(const struct finding *finding)
{
	return finding->runs && finding->failures == finding->runs;
}

/*
 * On standard error. The bar is for a terminal, and anything else gets a line now and then. A NULL
 * @task takes the bar away.
 */
void report_progress(const char *task, unsigned done, unsigned total);
void report_line(const char *format, ...) PRINTF_LIKE(1);
/* "crashes (SIGSEGV)" and so on. Good until the next call. */
const char *ending_text(const struct outcome *outcome);
/* Likewise. */
const char *duration_text(uint64_t duration);
/* On standard output, with the command as its last line. */
void report_finding(const struct explorer *explorer, const struct finding *finding);
void report_refusal(const struct outcome *outcome);
