#include "cli/cli.h"
#include "cli/explore/explorer.h"
#include "host/system.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BAR "##############################"
#define ERASE_LINE "\r\033[K"
/* Without a terminal, a task that is quicker than this says nothing. */
#define LINE_INTERVAL (2 * SECOND)

static bool has_terminal(void)
{
	return isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
}

void report_progress(const char *task, unsigned done, unsigned total)
{
	static uint64_t last_line;
	const int width = sizeof(BAR) - 1;

	if (has_terminal() && !task) {
		fputs(ERASE_LINE, stderr);
	} else if (has_terminal()) {
		fprintf(stderr, ERASE_LINE "%-10s [%-*.*s] %u/%u", task, width,
			(int)((uint64_t)width * done / MAX(total, 1)), BAR, done, total);
	} else if (!last_line) {
		last_line = host_now();
	} else if (task && host_now() - last_line >= LINE_INTERVAL) {
		complain("%s: %u of %u", task, done, total);
		last_line = host_now();
	}
}

void report_line(const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	report_progress(NULL, 0, 0);
	complain("%s", text);
}

const char *duration_text(uint64_t duration)
{
	static char text[32];

	if (duration < SECOND)
		snprintf(text, sizeof(text), "%.0f ms", (double)duration / MILLISECOND);
	else
		snprintf(text, sizeof(text), "%.1f s", (double)duration / SECOND);
	return text;
}

const char *ending_text(const struct outcome *outcome)
{
	static char text[64];
	const char *signal = sigabbrev_np(outcome->signal) ?: "RT";

	if (outcome->ending == ENDING_HANG)
		snprintf(text, sizeof(text), "hangs (no end in %s)",
			 duration_text(outcome->duration));
	else if (outcome->ending == ENDING_CRASH)
		snprintf(text, sizeof(text), "crashes (SIG%s)", signal);
	else if (outcome->signal)
		snprintf(text, sizeof(text), "fails (killed by SIG%s)", signal);
	else
		snprintf(text, sizeof(text), "fails (exit status %d)", outcome->exit_status);
	return text;
}

void report_refusal(const struct outcome *outcome)
{
	fwrite(outcome->output, 1, MIN(outcome->output_size, KEPT_OUTPUT), stderr);
}

/* Set off from our own lines, and with nothing in it that a terminal would obey. */
static void print_output(const struct outcome *outcome)
{
	size_t start = outcome->output_size - MIN(outcome->output_size, KEPT_OUTPUT);
	bool is_mid_line = false;

	if (!outcome->output_size)
		return;
	puts(start ? "The end of the failing run's output:" : "The failing run's output:");
	for (size_t i = start; i < outcome->output_size; i++) {
		unsigned char c = outcome->output[i % KEPT_OUTPUT];

		if (!is_mid_line)
			fputs("  | ", stdout);
		if (c != '\r')
			putchar(iscntrl(c) && c != '\n' && c != '\t' ? '?' : c);
		is_mid_line = c != '\n';
	}
	puts(is_mid_line ? "\n" : "");
}

/* For any POSIX shell. */
static void print_quoted(const char *word)
{
	bool is_plain = *word;

	for (const char *c = word; *c; c++)
		is_plain &= isalnum((unsigned char)*c) || strchr("-_./:,+@", *c) ||
			    (*c == '=' && c != word);
	if (is_plain) {
		fputs(word, stdout);
		return;
	}
	putchar('\'');
	for (const char *c = word; *c; c++) {
		if (*c == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*c);
	}
	putchar('\'');
}

static void print_command(const struct explorer *explorer, const struct schedule *schedule)
{
	struct schedule_text text;
	char **arguments = run_arguments(&explorer->options, schedule, &text, true);

	fputs("  ", stdout);
	print_quoted(program_invocation_name);
	fputs(" run", stdout);
	for (char **argument = arguments; *argument; argument++) {
		putchar(' ');
		print_quoted(*argument);
	}
	putchar('\n');
	free(arguments);
}

static void print_own_failure(const struct finding *finding)
{
	printf("The program %s with no fault, in %u of %u run%s.%s\n",
	       ending_text(&finding->outcome), finding->failures, finding->runs,
	       finding->runs == 1 ? "" : "s", is_dependable(finding) ? "" : " It is flaky.");
	if (!finding->fails_unwatched)
		puts("It did so only on the slower path that any rule puts the device on, "
		     "even --fault 'ecn rate=0 optional'.");
	if (finding->outcome.ending == ENDING_HANG)
		puts("If it is only slow, give a longer --time-limit. It must start its own "
		     "peers.");
}

static void print_failure(const struct finding *finding)
{
	printf("The program %s %s.\n", ending_text(&finding->outcome),
	       schedule_is_fatal(&finding->schedule) ?
		       "after a fatal fault, when it may do no more than fail" :
		       "under faults that a correct program survives");
	if (!finding->runs)
		puts("That has not been confirmed.");
	else if (!finding->failures)
		printf("It did so once, and in none of %u further runs.\n", finding->runs);
	else
		printf("The command below repeated that in %u of %u runs.\n", finding->failures,
		       finding->runs);
}

void report_finding(const struct explorer *explorer, const struct finding *finding)
{
	print_output(&finding->outcome);
	if (finding->schedule.count)
		print_failure(finding);
	else
		print_own_failure(finding);
	if (finding->outcome.ending == ENDING_HANG)
		printf("Still running: %s.\n", finding->outcome.stragglers);
	putchar('\n');
	print_command(explorer, &finding->schedule);
}
