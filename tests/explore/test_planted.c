/* explore finds each planted bug, and nothing in its twin. The searches run side by side. */
#include "support/command.h"
#include "support/sandbox.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SECONDS 60
#define MOST_RULES 3
#define REPEATS 10
#define ASSERTION_FAILED 255
#define TIMED_OUT 124

static struct bug {
	const char *name, *options;
	int status; /* of the printed command */
	const char *report;
	struct command wrong, twin;
} bugs[] = {
	{ "buffer-reuse", "", ASSERTION_FAILED, "^The program fails \\(exit status 255\\) under" },
	{ "late-receive", "", ASSERTION_FAILED,
	  "^  \\| verbatim: .*status 13(.*\n)*The program fails" },
	{ "two-qps", "", ASSERTION_FAILED, "^The program fails(.*\n)*.* op=write " },
	{ "early-reply", "", 128 + SIGSEGV, "^The program crashes \\(SIGSEGV\\) under" },
	{ "lost-wakeup", "", TIMED_OUT,
	  "^The program hangs(.*\n)*Still running: explore-planted " },
	{ "unchecked-region", "--fatal", 128 + SIGSEGV,
	  "^The program crashes .* after a fatal fault(.*\n)*.* 'fail verb=ibv_reg_mr nth=3 " },
};

static void expect(struct command *command, int status, const char *pattern)
{
	bool is_right =
		command_finish(command, SECONDS) == status && text_matches(command->out, pattern);

	if (!is_right)
		command_report(command);
	assert_true(is_right);
}

static unsigned occurrences(const char *text, const char *part)
{
	unsigned count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

/* Of runs side by side, how many end with @status. */
static unsigned count_endings(const char *line, int status)
{
	struct command commands[REPEATS];
	unsigned count = 0;

	for (unsigned i = 0; i < REPEATS; i++)
		command_start(&commands[i], "ulimit -c 0; timeout %d %s",
			      status == TIMED_OUT ? 3 : SECONDS, line);
	for (unsigned i = 0; i < REPEATS; i++) {
		count += command_finish(&commands[i], SECONDS) == status;
		command_free(&commands[i]);
	}
	return count;
}

static void is_found_and_repeated(void **state)
{
	struct bug *bug = *state;
	char ordinary[256];

	snprintf(ordinary, sizeof(ordinary), "verbatim run --fabric private \"$PLANTED\" %s wrong",
		 bug->name);
	assert_int_equal(count_endings(ordinary, 0), REPEATS);
	expect(&bug->wrong, 1, bug->report);

	const char *line = strstr(bug->wrong.out, "\n  verbatim run ");

	assert_non_null(line);
	assert_in_range(occurrences(line, " --fault ") + occurrences(line, " --set "), 1,
			MOST_RULES);
	assert_in_range(count_endings(line + 1, bug->status), REPEATS - 1, REPEATS);
	expect(&bug->twin, 0, "^Nothing found in 100 runs");
	command_free(&bug->wrong);
	command_free(&bug->twin);
}

static void what_cannot_recover_is_spared(void **state)
{
	struct command command;

	command_start(&command, "verbatim explore -- \"$PLANTED\" fragile");
	expect(&command, 0, "^Nothing found in 100 runs");
	command_free(&command);
}

static int start_searches(void **state)
{
	if (sandbox_enter(state))
		return -1;
	for (struct bug *bug = bugs; bug < bugs + ARRAY_SIZE(bugs); bug++) {
		command_start(&bug->wrong,
			      "timeout %d verbatim explore --runs 1000 %s -- \"$PLANTED\" %s wrong",
			      SECONDS, bug->options, bug->name);
		command_start(&bug->twin, "verbatim explore %s -- \"$PLANTED\" %s", bug->options,
			      bug->name);
	}
	return 0;
}

int main(void)
{
	struct CMUnitTest tests[1 + ARRAY_SIZE(bugs)] = { cmocka_unit_test(
		what_cannot_recover_is_spared) };

	setenv("PLANTED", PLANTED, true);
	for (size_t i = 0; i < ARRAY_SIZE(bugs); i++)
		tests[1 + i] = (struct CMUnitTest){ bugs[i].name, is_found_and_repeated,
						    .initial_state = &bugs[i] };
	return cmocka_run_group_tests(tests, start_searches, sandbox_leave);
}
