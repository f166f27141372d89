/* Each block of commands in README.md and docs/ is a case. It is run, and must succeed. */
#include "support/command.h"
#include "support/sandbox.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SECONDS 60
#define FEWEST_BLOCKS 15
#define MOST_BLOCKS 200

/* Other indented lines are output, code and diagrams. */
#define COMMAND                                                   \
	"^    ([a-z]*\\$ |[A-Z_]+=|(build|bench|scripts|tests)/|" \
	"(verbatim|make|cmake|ctest|cc|docker|nft|sudo|tar) )"
#define SYNOPSIS "\\[(OPTION|--)|\\(--|^verbatim [a-z -]+ \\| [-a-z]+( \\||$)|^verbatim ping HOST"

/* The lines that are not run here, and why. */
static const struct {
	const char *pattern, *reason;
} elsewhere[] = {
	{ "^(make|ctest --test-dir build|sudo|tar|bench/|scripts/|build/bin/(test_|bench|fuzz))",
	  "it builds, tests, measures or installs this tree" },
	{ "^cc |my-build", "tests/install does the like" },
	{ "^docker ", "tests/containers imitates it" },
	{ "in-network 2 bash", "it is interactive" },
	{ "libasan.so", "it is for another build" },
	{ "^[ab]\\$ ", "Debian has no rds-ping" },
	{ "qperf", "qperf may connect before it listens; tests/rds_sockets runs it with retries" },
	{ "rping\\.sh",
	  "its script sleeps to wait for the server, and so fails on a busy machine" },
};

/* What a block with a match for @pattern must do, if it is more than to succeed. */
static const struct outcome {
	const char *pattern, *output;
	bool may_fail;
} outcomes[] = {
	/* The program is not written to survive the second rule. */
	{ "memory-error", "rule 1 'drop .* fired(.*\n)*.*rule 1 'memory-error.* fired", true },
	{ "ib_write_bw", "^ 65536 +[0-9]+ +[0-9.]+ +[0-9.]*[1-9]" },
	{ "devices=2 ibv_devices", "verbatim1" },
	{ "rping -c", "^ping data" },
	{ "--fault", "rule 1 .* fired" },
	{ "^", "^" },
};

static struct CMUnitTest tests[MOST_BLOCKS];
static size_t count;

static void play(void **state)
{
	const struct outcome *outcome = outcomes;
	struct command command;
	bool passes;

	while (!text_matches(*state, outcome->pattern))
		outcome++;
	setenv("BLOCK", *state, true);
	command_run(&command, SECONDS,
		    "exec '" SOURCE "/tests/net/in-network' 2 "
		    "unshare --pid --kill-child --mount-proc '" SOURCE "/tests/docs/play' 2>&1");
	passes = (!command.status || (outcome->may_fail && command.status > 0)) &&
		 text_matches(command.out, outcome->output);
	if (!passes) {
		fputs(*state, stderr);
		command_report(&command);
	}
	command_free(&command);
	assert_true(passes);
}

static bool can_run(const char *line)
{
	for (size_t i = 0; i < ARRAY_SIZE(elsewhere); i++) {
		if (text_matches(line, elsewhere[i].pattern)) {
			printf("Not run, since %s: %s", elsewhere[i].reason, line);
			return false;
		}
	}
	return !text_matches(line, SYNOPSIS);
}

static void add_block(const char *path, int number, const char *block)
{
	char *name;

	assert_true(count < MOST_BLOCKS);
	assert_true(asprintf(&name, "%s:%d", path + sizeof(SOURCE), number) > 0);
	tests[count++] =
		(struct CMUnitTest){ name, play, sandbox_enter, sandbox_leave, strdup(block) };
}

static void read_page(const char *path)
{
	char line[1024], block[4096] = "";
	FILE *page = fopen(path, "re");
	bool is_fenced = false;
	int first = 0;

	assert_non_null(page);
	for (int number = 1; fgets(line, sizeof(line), page); number++) {
		size_t length = strlen(block);

		is_fenced ^= text_matches(line, "^```");
		if (!is_fenced && text_matches(line, COMMAND) && can_run(line + 4)) {
			first = length ? first : number;
			snprintf(block + length, sizeof(block) - length, "%s", line + 4);
		} else if (length && *line != ' ') {
			add_block(path, first, block);
			*block = '\0';
		}
	}
	if (*block)
		add_block(path, first, block);
	fclose(page);
}

int main(int argc, char **argv)
{
	glob_t pages;

	assert_int_equal(glob(SOURCE "/{README,docs/*}.md", GLOB_BRACE, NULL, &pages), 0);
	for (size_t i = 0; i < pages.gl_pathc; i++)
		read_page(pages.gl_pathv[i]);
	globfree(&pages);
	assert_true(count >= FEWEST_BLOCKS);

	setenv("TRAFFIC", TRAFFIC, true);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests("docs", tests, count, NULL, NULL);
}
