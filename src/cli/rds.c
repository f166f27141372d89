#include "cli/rds.h"

#include "base/words.h"
#include "cli/cli.h"
#include "host/process.h"
#include "socket/launch.h"
#include "socket/report.h"

#include <getopt.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char usage[] =
	"verbatim rds (info | stats | config [KEY=VALUE]...) [--json] [--fabric NAME]\n"
	"       verbatim rds flush [--timeout SECONDS] [--fabric NAME]\n"
	"       verbatim rds node [OPTION of run]...";

static int help(void)
{
	printf("Usage: %s\n\n"
	       "`info` shows this host's connections, sockets and stalled ports, `stats` its\n"
	       "counters, and `config` shows or changes its settings. "
	       "`flush` waits until all that\n"
	       "has been sent is delivered, and fails if anything was lost. "
	       "`node` keeps a node in\n"
	       "the foreground, which answers pings on the --net interfaces.\n",
	       usage);
	return EXIT_SUCCESS;
}

static struct json_object *json_of(const struct report *report)
{
	struct json_object *all = must(json_object_new_object()), *table = NULL, *row = NULL;

	for (size_t i = 0; i < report->count; i++) {
		const struct report_line *line = &report->lines[i];

		if (!*line->name) {
			table = must(json_object_new_array());
			json_object_object_add(all, line->table, table);
			continue;
		}
		if (line->starts_row) {
			row = must(json_object_new_object());
			json_object_array_add(table, row);
		}
		json_object_object_add(*line->table ? row : all, line->name,
				       must(line->is_number ? json_object_new_uint64(strtoull(
								      line->value, NULL, 10)) :
							      json_object_new_string(line->value)));
	}
	return all;
}

struct json_object *rds_report(enum report_kind kind, uint64_t patience)
{
	struct report report;
	struct refusal why;

	if (report_fetch_if_running(kind, patience, &report, &why))
		return NULL;

	struct json_object *object = json_of(&report);

	free(report.lines);
	return object;
}

static int show(enum report_kind kind, bool as_json)
{
	struct report report;
	struct refusal why;

	if (report_fetch(kind, &report, &why))
		return fail(EXIT_FAILURE, "%s", why.text);
	if (as_json) {
		struct json_object *object = json_of(&report);

		puts(json_object_to_json_string_ext(
			object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
					JSON_C_TO_STRING_NOSLASHESCAPE));
		json_object_put(object);
	} else {
		char *text = must(report_text(&report));

		fputs(text, stdout);
		free(text);
	}
	free(report.lines);
	return EXIT_SUCCESS;
}

static int change_config(char **pairs)
{
	struct request request = { .kind = REQUEST_CONFIGURE };
	struct answer answer;
	size_t length = 0;
	int error;

	for (; *pairs; pairs++) {
		length += snprintf(request.text + length, sizeof(request.text) - length, "%s ",
				   *pairs);
		if (length >= sizeof(request.text))
			return fail(EXIT_USAGE, "rds config: more than %zu bytes of settings",
				    sizeof(request.text));
	}
	error = ask_node(&request, NULL, &answer);
	if (error)
		return fail(error == EINVAL ? EXIT_USAGE : EXIT_FAILURE, "rds config: %s",
			    answer.reply.why.text);
	return EXIT_SUCCESS;
}

static int flush(uint64_t patience)
{
	struct answer answer;
	int error = ask_running_node(&(struct request){ .kind = REQUEST_FLUSH }, patience, &answer);

	if (error == ECONNREFUSED)
		return EXIT_SUCCESS;
	if (error == ETIMEDOUT)
		return fail(EXIT_FAILURE,
			    "rds flush: messages are still undelivered; `verbatim rds "
			    "info` shows for whom");
	if (error)
		return fail(EXIT_FAILURE, "rds flush: %s", answer.reply.why.text);
	if (answer.reply.value)
		return fail(EXIT_FAILURE,
			    "rds flush: the node has lost %" PRIu64 " message%s; the last: %s",
			    answer.reply.value, answer.reply.value > 1 ? "s" : "",
			    answer.reply.why.text);
	return EXIT_SUCCESS;
}

/* The node opens interfaces as they are wanted, so they are its arguments and no setting. */
static int become_node(char **arguments)
{
	char program[PATH_MAX], *line[MAX_INTERFACES + 3] = { program, "--foreground" };
	struct refusal why;

	if (take_run_options(&arguments))
		return EXIT_USAGE;
	if (*arguments)
		return is_help(*arguments) ?
			       help() :
			       fail(EXIT_USAGE, "rds node takes only options, but got '%s'",
				    *arguments);
	if (prepare_run())
		return EXIT_USAGE;

	struct interfaces interfaces = process_settings()->net;

	for (unsigned i = 0; i < interfaces.count; i++)
		line[2 + i] = interfaces.names[i];
	unsetenv("VERBATIM_NET");
	unsetenv("LD_PRELOAD");
	if (node_find_program(program, &why))
		return fail(EXIT_CANNOT_RUN, "%s", why.text);
	execv(program, line);
	return fail(EXIT_CANNOT_RUN, "%s: %s", program, strerror(errno));
}

enum {
	ACTION_FLUSH = REPORT_STATS + 1,
	ACTION_NODE,
};

static const char *const actions[] = {
	[REPORT_CONFIG] = "config", [REPORT_INFO] = "info", [REPORT_STATS] = "stats",
	[ACTION_FLUSH] = "flush",   [ACTION_NODE] = "node", NULL,
};

static int act(int action, char **arguments)
{
	static const struct option to_show[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "fabric", required_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	}, to_flush[] = {
		{ "timeout", required_argument, NULL, 't' },
		{ "fabric", required_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	uint64_t seconds = 0;
	bool as_json = false;
	struct refusal why;

	for (int letter;
	     (letter = next_option(arguments, ":h", action == ACTION_FLUSH ? to_flush : to_show,
				   usage)) != -1;) {
		if (letter == 'h')
			return help();
		if (letter == '?')
			return EXIT_USAGE;
		if (letter == 't' && !word_to_number(optarg, 1, INT32_MAX, &seconds))
			return fail(EXIT_USAGE, "--timeout: '%s' is not a number of seconds",
				    optarg);
		if (letter == 'f')
			set_joined("VERBATIM_FABRIC", optarg, "", NULL);
		as_json |= letter == 'j';
	}
	arguments += optind - 1;
	if (process_check_settings(&why))
		return fail(EXIT_USAGE, "%s", why.text);
	if (*arguments && action == REPORT_CONFIG)
		return change_config(arguments) ?:
			       as_json		? show(REPORT_CONFIG, true) :
						  EXIT_SUCCESS;
	if (*arguments)
		return fail(EXIT_USAGE, "rds %s takes no argument, but got '%s'", actions[action],
			    *arguments);
	return action == ACTION_FLUSH ? flush(seconds ? seconds * SECOND : NEVER) :
					show(action, as_json);
}

int command_rds(char **arguments)
{
	int action = *arguments ? word_index(actions, *arguments) : -1;

	if (*arguments && is_help(*arguments))
		return help();
	if (action < 0)
		return fail(EXIT_USAGE, "rds needs one of info, stats, config, flush and node");
	return action == ACTION_NODE ? become_node(arguments + 1) : act(action, arguments + 1);
}
