/*
 * Twins: a small wrong program, whose report must name the real cause, and the same program
 * corrected, which must get no report. A test is a table of them, and runs itself under
 * `verbatim run` for each. To watch one:
 *
 *	verbatim run -- build/bin/test_explain_memory 'a WRITE past the end' wrong
 */
#pragma once

#include "verbs/suite.h"

struct twins {
	const char *name;
	/* The program. A failed assertion ends it, and fails the test. */
	void (*play)(bool is_wrong);
	/* An extended regular expression for what the wrong one writes to standard error. */
	const char *report;
	const char *options; /* of `verbatim run`, or NULL */
	int wrong_status;    /* its exit status */
};

/* For play(): the wrong twin's report must also have this very text, with its pids and keys. */
void twin_expect(const char *format, ...) PRINTF_LIKE(1);

/* side_fork(), for a child whose program has this name. */
struct side *side_fork_as(const char *program, const struct setup *setup);

/* All of main(). @options come before those of each row. One argument picks rows by a pattern. */
int twins_main(int argc, char **argv, const char *options, const struct twins *table, size_t count);
