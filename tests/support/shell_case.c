#include "support/shell_case.h"

#include "support/command.h"
#include "support/sandbox.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SECONDS 30

static bool is_as_expected(const char *output, const char *pattern)
{
	return pattern ? text_matches(output, pattern) : !*output;
}

void need_namespaces(void)
{
	struct command probe;
	bool is_refused = command_run(&probe, SECONDS, "'" WITH_NAMESPACES "'") == EXIT_SKIPPED;

	print_message("%s", probe.err);
	command_free(&probe);
	if (is_refused)
		skip();
}

static void run_case(void **state)
{
	const struct shell_case *expected = *state;
	struct command command;
	bool passes;

	if (text_matches(expected->line, "unshare|IN_NETWORK"))
		need_namespaces();
	passes = command_run(&command, SECONDS, "%s", expected->line) == expected->status &&
		 is_as_expected(command.out, expected->out) &&
		 is_as_expected(command.err, expected->err);
	if (!passes)
		command_report(&command);
	command_free(&command);
	assert_true(passes);
}

int shell_cases_run(const struct shell_case *cases, size_t count)
{
	struct CMUnitTest tests[count];

	for (size_t i = 0; i < count; i++)
		tests[i] = (struct CMUnitTest){ cases[i].name, run_case, sandbox_enter,
						sandbox_leave, (void *)&cases[i] };
	return _cmocka_run_group_tests("cases", tests, count, NULL, NULL);
}
