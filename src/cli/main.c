/* The verbatim command: its subcommands and the texts that describe them. */
#include "cli/cli.h"
#include "cli/rds.h"
#include "config/checks.h"
#include "config/settings.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void complain(const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "verbatim: %s\n", text);
}

bool is_help(const char *argument)
{
	return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

int next_option(char **arguments, const char *letters, const struct option *options,
		const char *usage)
{
	char **argv = arguments - 1;
	int argc = 0, option;

	while (argv[argc])
		argc++;
	option = getopt_long(argc, argv, letters, options, NULL);
	if (option != ':' && option != '?')
		return option;
	return fail('?', "%s '%s'; usage: %s", option == ':' ? "no value for" : "unknown option",
		    argv[optind - 1], usage);
}

void *must(void *allocated)
{
	if (!allocated)
		exit(fail(EXIT_FAILURE, "out of memory"));
	return allocated;
}

const char *process_status(long pid, const char *field, char line[STATUS_LINE_SIZE])
{
	const char *value = "";
	FILE *status;

	snprintf(line, STATUS_LINE_SIZE, "/proc/%ld/status", pid);
	status = fopen(line, "re");
	if (!status)
		return value;
	while (!*value && fgets(line, STATUS_LINE_SIZE, status)) {
		if (!strncmp(line, field, strlen(field)))
			value = line + strlen(field);
	}
	fclose(status);
	return value;
}

bool process_descends_from(pid_t pid, pid_t ancestor)
{
	char line[STATUS_LINE_SIZE];

	while (pid && pid != ancestor)
		pid = (pid_t)strtol(process_status(pid, "PPid:", line), NULL, 10);
	return pid;
}

const char *temporary_folder(void)
{
	const char *folder = getenv("TMPDIR");

	return folder && *folder == '/' ? folder : P_tmpdir;
}

static void print_option(const struct field *option)
{
	static const char *const placeholders[] = {
		[FIELD_SWITCH] = "",	      [FIELD_NUMBER] = "N",   [FIELD_CHOICE] = "WORD",
		[FIELD_NAME] = "NAME",	      [FIELD_FILE] = "FILE",  [FIELD_LIST] = "KEY=VALUE",
		[FIELD_INTERFACES] = "IFACE", [FIELD_RULES] = "RULE", [FIELD_SET] = "NAME,...",
	};
	char synopsis[FIELD_TEXT_SIZE];

	snprintf(synopsis, sizeof(synopsis), "--%s %s", option->name, placeholders[option->type]);
	printf("  %-16s %s\n", synopsis, option->help);
}

int command_help(void)
{
	char variable[FIELD_TEXT_SIZE];

	puts("Usage: verbatim run [OPTION]... -- PROGRAM [ARG]...\n"
	     "       verbatim inject (--pid N | --all [--fabric NAME])\n"
	     "                       (RULE | --list | --remove NUMBER|RULE|all)\n"
	     "       verbatim explore [--runs N] [--fatal] [OPTION]... -- PROGRAM [ARG]...\n"
	     "       verbatim stat [--json] [--pid N] [--fabric NAME] [--interval SECONDS]\n"
	     "       verbatim top [--pid N] [--fabric NAME] [--interval SECONDS]\n"
	     "       verbatim view TRACE... [--last N] [-o PAGE.html | --lines]\n"
	     "       verbatim ping HOST\n"
	     "       verbatim rds info | stats | config | flush | node\n"
	     "       verbatim settings | checks\n"
	     "       verbatim --help | --version\n"
	     "\n"
	     "Run an unmodified RDMA program on a software NIC. Its children inherit the\n"
	     "device, and the exit status is the program's. `ping` tells whether RoCEv2 gets\n"
	     "through to a host, and if not, why. `inject` changes the rules of programs that\n"
	     "are running, and `stat` and `top` show their devices and QPs. `explore` searches\n"
	     "for faults that break a program. `view` draws what --trace has recorded.\n"
	     "\n"
	     "Options of run:");
	for (const struct field *option = run_options; option->name; option++)
		print_option(option);
	printf("\nEach option is also a variable, for use with LD_PRELOAD=libverbatim.so:");
	for (const struct field *option = run_options; option->name; option++)
		printf("%s%s", (option - run_options) % 5 ? " " : "\n  ",
		       option_variable(option, variable));
	puts("\n\n"
	     "Example:\n"
	     "  verbatim run -- ib_write_bw &\n"
	     "  verbatim run -- ib_write_bw localhost");
	return EXIT_SUCCESS;
}

static int command_version(void)
{
	puts("verbatim " VERBATIM_VERSION);
	return EXIT_SUCCESS;
}

static int command_settings(char **arguments)
{
	static const char row[] = "%-14s %-11s %-29s %s\n";
	char value[FIELD_TEXT_SIZE], range[FIELD_TEXT_SIZE];

	if (*arguments && is_help(*arguments))
		return command_help();
	if (*arguments)
		return fail(EXIT_USAGE, "settings takes no argument, but got '%s'", *arguments);
	printf(row, "SETTING", "DEFAULT", "VALUES", "MEANING");
	for (const struct field *setting = device_settings; setting->name; setting++)
		printf(row, setting->name, field_value(setting, &default_settings, value),
		       field_range(setting, &default_settings, range), setting->help);
	puts("\nChange one with `verbatim run --set KEY=VALUE`. Numbers may end in k, M or G.");
	return EXIT_SUCCESS;
}

static int command_checks(char **arguments)
{
	static const char row[] = "%-16s %s\n";

	if (*arguments && is_help(*arguments))
		return command_help();
	if (*arguments)
		return fail(EXIT_USAGE, "checks takes no argument, but got '%s'", *arguments);
	printf(row, "CHECK", "MEANING");
	for (const struct field *check = checks; check->name; check++)
		printf(row, check->name, check->help);
	puts("\n`verbatim run --check` makes them all, but those that `--skip NAME,...` names.");
	return EXIT_SUCCESS;
}

static int dispatch(char **arguments)
{
	const char *name = arguments[0];

	if (!name)
		return fail(EXIT_USAGE, "no command given; try `verbatim --help`");
	if (strcmp(name, "run") == 0)
		return command_run(arguments + 1);
	if (strcmp(name, "inject") == 0)
		return command_inject(arguments + 1);
	if (strcmp(name, "explore") == 0)
		return command_explore(arguments + 1);
	if (strcmp(name, "stat") == 0)
		return command_stat(arguments + 1);
	if (strcmp(name, "top") == 0)
		return command_top(arguments + 1);
	if (strcmp(name, "view") == 0)
		return command_view(arguments + 1);
	if (strcmp(name, "rds") == 0)
		return command_rds(arguments + 1);
	if (strcmp(name, "ping") == 0)
		return command_ping(arguments + 1);
	if (strcmp(name, "settings") == 0)
		return command_settings(arguments + 1);
	if (strcmp(name, "checks") == 0)
		return command_checks(arguments + 1);
	if (is_help(name) || strcmp(name, "help") == 0)
		return command_help();
	if (strcmp(name, "--version") == 0)
		return command_version();
	if (name[0] == '-')
		return fail(EXIT_USAGE, "'%s' is not a command; options go after `verbatim run`",
			    name);
	return fail(EXIT_USAGE, "'%s' is not a command; to run a program: verbatim run -- %s", name,
		    name);
}

int main(int argc, char **argv)
{
	int status = dispatch(argv + 1);

	if (fflush(stdout) != 0)
		return fail(EXIT_FAILURE, "cannot write to standard output: %s", strerror(errno));
	return status;
}
