/* Findings: folding them, writing them, and telling `verbatim run`. */
#include "host/check/checker.h"
#include "host/check/symbols.h"
#include "host/explain/explain.h"
#include "host/system.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

/* Of one check, in one process, each from another stack. */
#define MOST_REPORTS 8

bool report_is_repeat(const struct checker *checker, const struct finding *finding)
{
	const struct stack *stack = finding->calls[0].stack;

	return checker->tallies[finding->check].reported == MOST_REPORTS ||
	       (stack && (stack->reported & 1U << finding->check));
}

static bool is_news(struct checker *checker, const struct finding *finding)
{
	struct tally_of_check *tally = &checker->tallies[finding->check];
	struct stack *stack = finding->calls[0].stack;

	if (report_is_repeat(checker, finding)) {
		tally->folded++;
		return false;
	}
	if (stack)
		stack->reported |= 1U << finding->check;
	tally->reported++;
	return true;
}

static void print_finding(FILE *out, const struct finding *finding, const char *text)
{
	fprintf(out, "%s [%s] in pid %d (%s):\n  %s", finding->is_note ? "note" : "check",
		checks[finding->check].name, getpid(), program_invocation_short_name, text);
	for (size_t i = 0; i < ARRAY_SIZE(finding->calls); i++) {
		const struct call *call = &finding->calls[i];

		if (!call->stack)
			continue;
		fprintf(out, "\n  %s at", call->role);
		symbols_print(out, &call->stack->frames);
	}
}

/* The run hears first, in case the program dies in another thread while we look up names. */
static COLD void publish(struct checker *checker, const struct finding *finding, const char *text)
{
	UNDISTURBED_SCOPE;
	char *block = NULL;
	size_t size;
	FILE *out;

	if (!finding->is_note)
		tell_runs(checker->findings_files, checks[finding->check].name);
	out = open_memstream(&block, &size);
	if (out) {
		print_finding(out, finding, text);
		fclose(out);
	}
	log_block(block ?: text);
	free(block);
	if (!finding->is_note)
		explain_break();
}

static void submit(struct checker *checker, const struct kept_finding *kept)
{
	struct qp_notes *notes = kept->finding.unless_ended;

	if (!notes) {
		if (is_news(checker, &kept->finding))
			publish(checker, &kept->finding, kept->text);
	} else if (!notes->suspicion && (notes->suspicion = malloc(sizeof(*kept)))) {
		*notes->suspicion = *kept;
		notes->suspicion->finding.unless_ended = NULL;
	}
}

void report_finding(struct checker *checker, const struct finding *finding, const char *format, ...)
{
	struct kept_finding kept;
	va_list arguments;

	if (!is_enabled(checker, finding->check))
		return;
	kept.finding = *finding;
	*kept.text = '\0';
	if (!report_is_repeat(checker, finding)) {
		va_start(arguments, format);
		vsnprintf(kept.text, sizeof(kept.text), format, arguments);
		va_end(arguments);
	}
	submit(checker, &kept);
}

void report_later(struct checker *checker, const struct finding *finding, const char *format, ...)
{
	struct kept_finding *postponed = &checker->postponed;
	va_list arguments;

	if (!is_enabled(checker, finding->check))
		return;
	/* There is room for one, and a certain one goes before a suspicion. */
	if (*postponed->text && (finding->unless_ended || !postponed->finding.unless_ended)) {
		checker->tallies[finding->check].folded += !finding->unless_ended;
		return;
	}
	postponed->finding = *finding;
	frames_here(&checker->postponed_frames);
	va_start(arguments, format);
	vsnprintf(postponed->text, sizeof(postponed->text), format, arguments);
	va_end(arguments);
}

void report_postponed(struct checker *checker)
{
	struct kept_finding *postponed = &checker->postponed;

	postponed->finding.calls[0].stack = stack_of(checker->stacks, &checker->postponed_frames);
	submit(checker, postponed);
	*postponed->text = '\0';
}

void report_suspicion(struct checker *checker, struct qp_notes *notes)
{
	if (likely(!notes->suspicion))
		return;
	submit(checker, notes->suspicion);
	free(notes->suspicion);
	notes->suspicion = NULL;
}

void report_folded(struct checker *checker)
{
	char line[FINDING_SIZE];

	for (unsigned check = 0; check < CHECK_COUNT; check++) {
		uint64_t folded = checker->tallies[check].folded;

		if (!folded)
			continue;
		snprintf(line, sizeof(line), "note [%s] in pid %d (%s): %" PRIu64 " more %s folded",
			 checks[check].name, getpid(), program_invocation_short_name, folded,
			 folded == 1 ? "was" : "were");
		log_block(line);
	}
}
