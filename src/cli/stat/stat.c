/* `verbatim stat`: two samples, and the second as tables or JSON. */
#include "cli/stat/stat.h"

#include "base/words.h"
#include "cli/cli.h"
#include "cli/stat/tables.h"
#include "host/process.h"
#include "host/system.h"

#include <getopt.h>
#include <locale.h>
#include <stdlib.h>

#define USAGE "verbatim stat [--json] [--pid N] [--fabric NAME] [--interval SECONDS]"
#define USUAL_INTERVAL (200 * MILLISECOND)
#define LONGEST_INTERVAL_SECONDS 3600

static bool parse_interval(const char *text, uint64_t *interval)
{
	char *unit;
	double number = strtod(text, &unit),
	       seconds = word_equal(unit, "ms") ? number / 1000 : number;

	if (unit == text || (*unit && !word_equal(unit, "s") && !word_equal(unit, "ms")) ||
	    !(seconds >= 0 && seconds <= LONGEST_INTERVAL_SECONDS))
		return false;
	*interval = (uint64_t)(seconds * SECOND);
	return true;
}

int stat_parse_options(char **arguments, const char *usage, struct stat_options *options)
{
	static const struct option names[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "pid", required_argument, NULL, 'p' },
		{ "fabric", required_argument, NULL, 'f' },
		{ "interval", required_argument, NULL, 'i' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	struct refusal why;
	uint64_t pid = 0;

	for (int option; (option = next_option(arguments, ":h", names, usage)) != -1;) {
		if (option == '?')
			return EXIT_USAGE;
		if (option == 'p' && !word_to_number(optarg, 1, INT_MAX, &pid))
			return fail(EXIT_USAGE, "--pid must be a process's number, not '%s'",
				    optarg);
		if (option == 'i' && !parse_interval(optarg, &options->interval))
			return fail(EXIT_USAGE, "--interval must be from 0 to %d seconds, not '%s'",
				    LONGEST_INTERVAL_SECONDS, optarg);
		if (option == 'f')
			options->selection.fabric = optarg;
		options->wants_json |= option == 'j';
		options->wants_help |= option == 'h';
	}
	if (arguments[optind - 1])
		return fail(EXIT_USAGE, "unexpected '%s'; usage: %s", arguments[optind - 1], usage);
	options->selection.pid = (pid_t)pid;
	setlocale(LC_CTYPE, "");
	if (options->selection.fabric)
		set_joined("VERBATIM_FABRIC", options->selection.fabric, "", NULL);
	return process_check_settings(&why) ? fail(EXIT_USAGE, "%s", why.text) : 0;
}

static void print_tables(const struct sample *sample)
{
	struct table tables[TABLES];
	int printed = 0;

	tables_make(tables, sample, ORDER_PID);
	for (const struct table *table = tables; table < tables + TABLES; table++) {
		if (!table->count)
			continue;
		if (printed++)
			putchar('\n');
		table_print(table, 0, table->count, stdout);
	}
	if (*sample->other_rds_fabric)
		printf("%s" OTHER_NODE "\n", printed ? "\n" : "", sample->other_rds_fabric);
	else if (!printed)
		puts(NOBODY);
	tables_free(tables);
}

int command_stat(char **arguments)
{
	struct stat_options options = { .interval = USUAL_INTERVAL };
	struct sample earlier = { 0 }, sample;
	struct refusal why;
	int error = 0;

	if (stat_parse_options(arguments, USAGE, &options))
		return EXIT_USAGE;
	if (options.wants_help)
		return command_help();
	if (options.interval)
		error = sample_take(&earlier, &(struct sample){ 0 }, &options.selection, &why);
	if (earlier.count || earlier.rds)
		sleep_for(options.interval);
	error = error ?: sample_take(&sample, &earlier, &options.selection, &why);
	sample_free(&earlier);
	if (error)
		return fail(EXIT_FAILURE, "%s", why.text);
	if (options.wants_json)
		stat_print_json(&sample);
	else
		print_tables(&sample);
	sample_free(&sample);
	return EXIT_SUCCESS;
}
