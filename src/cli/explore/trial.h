/* One run of the program, of which nothing is left afterwards: no process and no temporary file. */
#pragma once

#include "fault/survey.h"

#define KEPT_OUTPUT 16384

enum ending {
	ENDING_PASS,
	ENDING_FAILURE,
	ENDING_CRASH,
	ENDING_HANG,
	/* These say nothing about the program, and no later run is made. */
	ENDING_UNSTARTED, /* the output says why */
	ENDING_INTERRUPTED,
};

struct trial {
	char **arguments;  /* of `verbatim run` */
	const char *rules; /* one a line, or NULL. They need not fire */
	uint64_t time_limit;
	struct survey *survey; /* from survey_create(), or NULL */
};

struct outcome {
	enum ending ending;
	int exit_status, signal; /* one or the other */
	uint64_t duration;
	uint32_t fired;	      /* a bit for each of the rules */
	char stragglers[128]; /* after a hang, the processes that were left */
	size_t output_size;   /* of which this ring has the end */
	char output[KEPT_OUTPUT];
};

/* From here on, a signal that would end the command ends the run at hand instead. */
void trials_begin(void);
/* Dies of that signal, if there was one. */
void trials_end(void);

/* These two exit if they cannot. The outcome is good until the next run. */
struct survey *survey_create(bool counts_verbs);
const struct outcome *trial_run(const struct trial *trial);
