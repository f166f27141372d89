#include "twins/twins.h"

#include "support/command.h"
#include "support/sandbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SECONDS 60

static const char *common_options;

void twin_expect(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout);
}

struct side *side_fork_as(const char *program, const struct setup *setup)
{
	char *own_name = program_invocation_short_name;
	struct side *side;

	program_invocation_short_name = (char *)program;
	side = side_fork(setup);
	program_invocation_short_name = own_name;
	return side;
}

static bool has_each_line(const char *text, const char *lines)
{
	for (const char *end; (end = strchr(lines, '\n')); lines = end + 1) {
		if (!memmem(text, strlen(text), lines, end - lines))
			return false;
	}
	return true;
}

/* A rule that sets the scene fires for both twins. */
static bool has_no_report(const char *text)
{
	char *rest = strdupa(text);

	for (const char *line; (line = strsep(&rest, "\n"));) {
		if (*line && !text_matches(line, "^verbatim: rule .* fired"))
			return false;
	}
	return true;
}

static void start(struct command *command, const struct twins *twins, const char *which)
{
	setenv("TWINS", twins->name, 1);
	command_start(command,
		      "exec " VERBATIM_COMMAND " run --fabric private %s %s -- "
		      "\"$(readlink /proc/%d/exe)\" \"$TWINS\" %s",
		      common_options, twins->options ?: "", getpid(), which);
}

static bool conclude(struct command *command, bool passes)
{
	if (!passes)
		command_report(command);
	command_free(command);
	return passes;
}

static void test_twins(void **state)
{
	const struct twins *twins = *state;
	struct command wrong, corrected;

	start(&wrong, twins, "wrong");
	command_finish(&wrong, SECONDS);
	start(&corrected, twins, "corrected");
	command_finish(&corrected, SECONDS);

	bool names_cause = conclude(&wrong, wrong.status == twins->wrong_status &&
						    text_matches(wrong.err, twins->report) &&
						    has_each_line(wrong.err, wrong.out));
	bool is_silent =
		conclude(&corrected, corrected.status == 0 && has_no_report(corrected.err));

	if (!names_cause)
		fail_msg("the wrong twin was to exit with %d, and report /%s/ and what it printed",
			 twins->wrong_status, twins->report);
	assert_true(is_silent);
}

static int play(const char *name, const char *which, const struct twins *table, size_t count)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (size_t i = 0; i < count; i++) {
		if (strcmp(table[i].name, name) == 0) {
			table[i].play(strcmp(which, "wrong") == 0);
			return 0;
		}
	}
	fprintf(stderr, "no twins are named '%s'\n", name);
	return 2;
}

int twins_main(int argc, char **argv, const char *options, const struct twins *table, size_t count)
{
	struct CMUnitTest tests[count];

	if (argc == 3)
		return play(argv[1], argv[2], table, count);
	if (argc == 2)
		cmocka_set_test_filter(argv[1]);
	common_options = options;
	for (size_t i = 0; i < count; i++)
		tests[i] = (struct CMUnitTest){ table[i].name, test_twins,
						.initial_state = (void *)&table[i] };
	return _cmocka_run_group_tests("twins", tests, count, NULL, NULL);
}
