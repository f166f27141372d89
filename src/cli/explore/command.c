/* `verbatim explore` has a few options of its own, and hands the others to each `verbatim run`. */
#include "base/words.h"
#include "cli/cli.h"
#include "cli/explore/explorer.h"
#include "config/rules.h"
#include "fault/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_RUNS 100
#define MOST_RUNS 1000000
/* --fabric, --seed and each step, with their values, then "--" and NULL. */
#define OWN_ARGUMENTS (2 * (2 + MOST_STEPS) + 2)

#define AT(member) offsetof(struct explore_options, member)

static const struct field own_options[] = {
	{ "runs", "schedules to try; 100", FIELD_NUMBER, AT(runs), 1, MOST_RUNS },
	{ "seed", "chooses the schedules; 0", FIELD_NUMBER, AT(seed), 0, UINT32_MAX },
	{ "fatal", "add faults after which it may fail, but not crash or hang", FIELD_SWITCH,
	  AT(fatal) },
	{ "time-limit", "for one run, such as 30s; by default from the fault-free runs", FIELD_NAME,
	  AT(time_limit) },
	{ NULL },
};

static int print_help(void)
{
	static const char *const placeholders[] = {
		[FIELD_SWITCH] = "", [FIELD_NUMBER] = "N", [FIELD_NAME] = "TIME"
	};

	puts("Usage: verbatim explore [OPTION]... -- PROGRAM [ARG]...\n"
	     "\n"
	     "Run a test again and again under faults that a correct program survives. If it\n"
	     "fails, crashes or hangs, print the `verbatim run` command that repeats that.\n"
	     "PROGRAM must start all its peers, since each run has a private fabric.\n"
	     "\n"
	     "Options, besides those of run:");
	for (const struct field *option = own_options; option->name; option++)
		printf("  --%s %-*s %s\n", option->name, 15 - (int)strlen(option->name),
		       placeholders[option->type], option->help);
	puts("\nExit status: 0 nothing found, 1 found, 2 bad usage, 3 nothing to explore,\n"
	     "4 it fails with no fault, 126 or 127 it cannot be run.");
	return EXIT_SUCCESS;
}

static size_t count_words(char *const *words)
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

static char **allocate_words(size_t count)
{
	char **words = calloc(count, sizeof(*words));

	if (!words)
		exit(fail(EXIT_CANNOT_RUN, "out of memory"));
	return words;
}

static char **add_pair(char **end, const char *option, const char *value)
{
	*end++ = (char *)option;
	*end++ = (char *)value;
	return end;
}

static char **add_words(char **end, char *const *words)
{
	return mempcpy(end, words, count_words(words) * sizeof(*words));
}

/* The user's options come last, so that their settings win. */
char **run_arguments(const struct explore_options *options, const struct schedule *schedule,
		     struct schedule_text *text, bool has_rules)
{
	char **arguments = allocate_words(OWN_ARGUMENTS + count_words(options->run_options) +
					  count_words(options->program));
	char **end = add_pair(arguments, "--fabric", "private");

	schedule_write(schedule, text);
	if (*text->seed)
		end = add_pair(end, "--seed", text->seed);
	for (unsigned i = 0; i < schedule->count; i++) {
		if (!step_is_rule(&schedule->steps[i]))
			end = add_pair(end, "--set", text->steps[i]);
		else if (has_rules)
			end = add_pair(end, "--fault", text->steps[i]);
	}
	end = add_words(end, options->run_options);
	*end++ = "--";
	add_words(end, options->program);
	return arguments;
}

static int take_time_limit(struct explore_options *options, const char *value)
{
	uint64_t seconds;

	if (!value[strspn(value, DIGITS)] && word_to_number(value, 1, 86400, &seconds))
		options->time_limit = seconds * SECOND;
	else if (!parse_duration(value, &options->time_limit) || !options->time_limit)
		return fail(
			EXIT_USAGE,
			"--time-limit must be a time up to 24h, such as 500ms or 2min, not '%s'",
			value);
	return 0;
}

static int take_own(struct explore_options *options, const struct field *option, const char *label,
		    const char *value)
{
	struct refusal why;

	if (!value && option->type == FIELD_SWITCH)
		value = "on";
	if (!value || !*value)
		return fail(EXIT_USAGE, "%s needs a value", label);
	if (option->offset == AT(time_limit))
		return take_time_limit(options, value);
	if (field_parse(option, label, value, options, options, &why))
		return fail(EXIT_USAGE, "%s", why.text);
	return 0;
}

/* The file is read once, since it may be a pipe. The printed command then needs none. */
static int take_rule_file(struct explore_options *options, const char *path)
{
	struct refusal why;
	char *rules = NULL;

	if (rules_collect_file(&rules, path, &why)) {
		free(rules);
		return fail(EXIT_USAGE, "%s", why.text);
	}
	if (!rules)
		return fail(0, "--faults: there is no rule in '%s'", path);
	rules[strlen(rules) - 1] = '\0';
	for (char *end = rules; (end = strchr(end, '\n'));)
		*end = ';';
	add_pair(options->run_options + count_words(options->run_options), "--fault", rules);
	return 0;
}

/* What is wrong with an option of `run`, that command says. */
static int take_option(struct explore_options *options, char ***arguments)
{
	char **first = (*arguments)++, *value = strchr(*first, '=');
	const char *label = strndupa(*first, strcspn(*first, "="));
	const char *name = label + (strncmp(label, "--", 2) ? 0 : 2);
	const struct field *own = field_find(own_options, name);
	const struct field *option = own ?: field_find(run_options, name);
	const struct field *nearest = field_nearest(own_options, label + strspn(label, "-"));

	if (!option && nearest)
		return fail(EXIT_USAGE, "unknown option '%s'; did you mean '--%s'?", label,
			    nearest->name);
	if (value)
		value++;
	else if (option && option->type != FIELD_SWITCH && **arguments &&
		 strncmp(**arguments, "--", 2) != 0)
		value = *(*arguments)++;
	if (own)
		return take_own(options, own, label, value);
	if (value && word_equal(name, "faults"))
		return take_rule_file(options, value);
	if (value && word_equal(name, "fabric"))
		return word_equal(value, "private") ?
			       0 :
			       fail(EXIT_USAGE, "--fabric: each run has a private one, "
						"so the program must start all its peers");
	options->records |= word_equal(name, "trace") || word_equal(name, "pcap");
	memcpy(options->run_options + count_words(options->run_options), first,
	       (*arguments - first) * sizeof(*first));
	return 0;
}

int command_explore(char **arguments)
{
	static struct explorer explorer = { .options.runs = DEFAULT_RUNS };
	struct explore_options *options = &explorer.options;
	int status;

	options->run_options = allocate_words(2 * count_words(arguments) + 1);
	while (*arguments && **arguments == '-') {
		if (strcmp(*arguments, "--") == 0) {
			arguments++;
			break;
		}
		if (is_help(*arguments))
			return print_help();
		if (take_option(options, &arguments))
			return EXIT_USAGE;
	}
	if (!*arguments)
		return fail(EXIT_USAGE,
			    "no program given: verbatim explore [OPTION]... -- PROGRAM");
	options->program = arguments;
	trials_begin();
	status = explore(&explorer);
	aims_free(&explorer.dealer.aims);
	trials_end();
	return status;
}
