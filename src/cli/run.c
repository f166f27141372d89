/*
 * `verbatim run` turns its options into variables, adds the library to LD_PRELOAD and becomes the
 * program. Nothing stays in between, unless rules or checks bear on the exit status: see
 * supervise.c.
 */
#include "cli/cli.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "config/interfaces.h"
#include "config/rules.h"
#include "config/settings.h"
#include "host/trace/format.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY_NAME "libverbatim.so"
/* The loader splits LD_PRELOAD at these, and has no way to quote them. */
#define PRELOAD_SEPARATORS ": "
/* AddressSanitizer's runtime otherwise insists on being the first library. */
#define ASAN_ANY_ORDER "verify_asan_link_order=0"

void set_joined(const char *variable, const char *first, const char *separator, const char *second)
{
	bool has_both = first && *first && second && *second;
	char *value;

	if (asprintf(&value, "%s%s%s", first ?: "", has_both ? separator : "", second ?: "") < 0 ||
	    setenv(variable, value, true) != 0)
		exit(fail(EXIT_CANNOT_RUN, "cannot set %s: %s", variable, strerror(errno)));
	free(value);
}

/* A list adds to the one that an outer run has left; any other value replaces the outer one. */
static void export_option(const struct field *option, const char *value)
{
	char variable[FIELD_TEXT_SIZE];
	bool is_list = option->type == FIELD_LIST || option->type == FIELD_INTERFACES ||
		       option->type == FIELD_SET;

	option_variable(option, variable);
	set_joined(variable, is_list ? getenv(variable) : NULL, ",", value);
}

/* What the options of this run ask for, beyond their variables. */
struct launch {
	char *rules; /* its own, and not those of an outer run */
	bool starts_capture, starts_trace, is_checked;
};

/* A file is read here, once, since it may be a pipe. */
static int take_rules(struct launch *launch, const struct field *option, const char *value)
{
	size_t length = strlen(launch->rules ?: "");
	struct refusal why;
	int error = option->type == FIELD_RULES ?
			    rules_collect(&launch->rules, "--fault", value, &why) :
			    rules_collect_file(&launch->rules, value, &why);

	if (!error && strlen(launch->rules ?: "") == length)
		complain("--%s: there is no rule in '%s'", option->name, value);
	return error ? fail(EXIT_USAGE, "%s", why.text) : 0;
}

static int unknown_option(const char *label)
{
	const struct field *nearest = field_nearest(run_options, label + strspn(label, "-"));

	if (field_find(device_settings, label + strspn(label, "-")))
		return fail(EXIT_USAGE, "unknown option '%s'; did you mean '--set %s=VALUE'?",
			    label, label + strspn(label, "-"));
	if (nearest)
		return fail(EXIT_USAGE, "unknown option '%s'; did you mean '--%s'?", label,
			    nearest->name);
	return fail(EXIT_USAGE, "unknown option '%s'; try `verbatim --help`", label);
}

/* Takes "--name=value", "--name value" or "--switch" off the front of *@arguments. */
static int take_option(struct launch *launch, char ***arguments)
{
	char *rest = *(*arguments)++;
	const char *label = strsep(&rest, "="), *value = rest;
	const struct field *option = label[1] == '-' ? field_find(run_options, label + 2) : NULL;
	struct settings scratch;
	struct refusal why;

	if (!option)
		return unknown_option(label);
	if (!value && option->type == FIELD_SWITCH)
		value = "on";
	if (!value && **arguments && strncmp(**arguments, "--", 2) != 0)
		value = *(*arguments)++;
	if (!value || !*value)
		return fail(EXIT_USAGE, "%s needs a value", label);
	if (field_parse(option, label, value, &scratch, &default_settings, &why))
		return fail(EXIT_USAGE, "%s", why.text);
	if (option->type == FIELD_RULES || option->offset == offsetof(struct settings, faults))
		return take_rules(launch, option, value);
	launch->starts_capture |= option->offset == offsetof(struct settings, pcap);
	launch->starts_trace |= option->offset == offsetof(struct settings, trace);
	export_option(option, value);
	return 0;
}

/* The program may change its directory before it needs the file. */
static void make_absolute(const char *variable)
{
	const char *file = getenv(variable);
	char folder[PATH_MAX];

	if (file && *file && *file != '/' && getcwd(folder, sizeof(folder)))
		set_joined(variable, folder, "/", file);
}

/* Creates nothing: a run without failures leaves no log. */
static int check_writable(const char *pattern)
{
	char path[PATH_MAX];
	int fd;

	if (!*pattern)
		return 0;
	if (!settings_file_path(pattern, getpid(), path))
		return ENAMETOOLONG;
	fd = open(path, O_PATH | O_DIRECTORY);
	if (fd >= 0) {
		close(fd);
		return EISDIR;
	}
	if (eaccess(path, W_OK) == 0 || (errno == ENOENT && eaccess(dirname(path), W_OK) == 0))
		return 0;
	return errno;
}

static int empty_capture(const char *path)
{
	return truncate(path, 0) && errno != ENOENT ? errno : 0;
}

/* One that is being written is left as it is, so that a client can join its server's. */
static int empty_trace(const char *path)
{
	int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY), error = 0;

	if (fd < 0 || !trace_lock(fd, F_OFD_SETLK, F_WRLCK, TRACE_IN_USE_BYTE) || errno != EAGAIN)
		error = empty_capture(path);
	if (fd >= 0)
		close(fd);
	return error;
}

/* The processes of the run add to the file. Only a regular one can be shared, or emptied. */
static int prepare_recording(const char *option, const char *pattern,
			     int (*empty)(const char *path))
{
	int error = check_writable(pattern) ?: empty ? empty(pattern) : 0;

	if (!error)
		return 0;
	return fail(EXIT_USAGE, "%s: cannot write to %s: %s", option, pattern,
		    error == EINVAL ? "it is not a regular file" : strerror(error));
}

/* Leaves all the rules in VERBATIM_FAULT. Those that an outer run has given are its to check. */
static int export_rules(struct launch *launch, const struct settings *settings)
{
	struct refusal why;
	char *all = NULL;

	if (settings_collect_rules(settings, &all, &why) ||
	    rules_collect(&all, "--fault", launch->rules ?: "", &why)) {
		free(all);
		return fail(EXIT_USAGE, "%s", why.text);
	}
	unsetenv("VERBATIM_FAULTS");
	if (all)
		set_joined("VERBATIM_FAULT", all, "", NULL);
	if (getenv(FIRED_VARIABLE)) {
		free(all);
	} else {
		free(launch->rules);
		launch->rules = all;
	}
	return 0;
}

/* Reads the variables as the library will, so that a mistake in an inherited one shows now. */
static int check_environment(struct launch *launch)
{
	struct settings settings;
	struct refusal why;
	int error;

	make_absolute("VERBATIM_LOG");
	make_absolute("VERBATIM_PCAP");
	make_absolute("VERBATIM_TRACE");
	if (settings_from_environment(&settings, &why) || interfaces_resolve(&settings.net, &why))
		return fail(EXIT_USAGE, "%s", why.text);
	launch->is_checked = settings.check;
	error = check_writable(settings.log);
	if (error)
		return fail(EXIT_USAGE, "--log: cannot write to %s: %s", settings.log,
			    strerror(error));
	return export_rules(launch, &settings) ?:
		       prepare_recording("--pcap", settings.pcap, launch->starts_capture ? empty_capture : NULL) ?:
		       prepare_recording("--trace", settings.trace,
					 launch->starts_trace ? empty_trace : NULL);
}

/* The command is PREFIX/bin/verbatim and the library is in PREFIX/lib, built or installed. */
static int find_library(char path[PATH_MAX])
{
	char command[PATH_MAX];

	if (!realpath("/proc/self/exe", command))
		return fail(EXIT_CANNOT_RUN, "cannot resolve /proc/self/exe: %s", strerror(errno));
	snprintf(path, PATH_MAX, "%s/lib/" LIBRARY_NAME, dirname(dirname(command)));
	if (access(path, R_OK) != 0)
		return fail(EXIT_CANNOT_RUN, "cannot read %s: %s", path, strerror(errno));
	if (strpbrk(path, PRELOAD_SEPARATORS))
		return fail(EXIT_CANNOT_RUN,
			    "cannot preload '%s': LD_PRELOAD allows no space or colon in a path",
			    path);
	return 0;
}

/* Goes last, since sanitizers and allocators want to be first, and replaces an outer run's copy. */
static void add_to_preload(const char *library)
{
	char *inherited = strdupa(getenv("LD_PRELOAD") ?: ""), *entry;

	unsetenv("LD_PRELOAD");
	while ((entry = strsep(&inherited, PRELOAD_SEPARATORS))) {
		if (*entry && strcmp(basename(entry), LIBRARY_NAME) != 0)
			set_joined("LD_PRELOAD", getenv("LD_PRELOAD"), ":", entry);
	}
	set_joined("LD_PRELOAD", getenv("LD_PRELOAD"), ":", library);
}

static void allow_sanitized_programs(void)
{
	const char *options = getenv("ASAN_OPTIONS");

	if (!options || !strstr(options, ASAN_ANY_ORDER))
		set_joined("ASAN_OPTIONS", ASAN_ANY_ORDER, ":", options);
}

static int start_program(char **arguments, const struct launch *launch)
{
	char program[PATH_MAX], library[PATH_MAX];
	const char *name = arguments[0];
	struct refusal why;
	int error = program_find(name, program);

	if (error == ENOENT)
		return fail(EXIT_NOT_FOUND, "%s: %s", name,
			    strchr(name, '/') ? strerror(error) : "command not found");
	if (error)
		return fail(EXIT_CANNOT_RUN, "%s: %s", name, strerror(error));
	if (program_check_preloadable(program, &why))
		return fail(EXIT_CANNOT_RUN, "%s: %s", name, why.text);
	if (find_library(library))
		return EXIT_CANNOT_RUN;
	add_to_preload(library);
	allow_sanitized_programs();
	if (supervise(launch->rules ?: "", launch->is_checked))
		return EXIT_CANNOT_RUN;
	execvp(program, arguments);
	if (errno == ENOENT)
		return fail(EXIT_NOT_FOUND, "%s: its interpreter was not found", name);
	return fail(EXIT_CANNOT_RUN, "%s: %s", name, strerror(errno));
}

static struct launch this_run;

int take_run_options(char ***arguments)
{
	while (**arguments && ***arguments == '-' && strcmp(**arguments, "--") != 0 &&
	       !is_help(**arguments)) {
		if (take_option(&this_run, arguments))
			return EXIT_USAGE;
	}
	return 0;
}

int prepare_run(void)
{
	return check_environment(&this_run);
}

int command_run(char **arguments)
{
	if (take_run_options(&arguments))
		return EXIT_USAGE;
	if (*arguments && is_help(*arguments))
		return command_help();
	arguments += *arguments && strcmp(*arguments, "--") == 0;
	if (!*arguments)
		return fail(EXIT_USAGE, "no program given: verbatim run [OPTION]... -- PROGRAM");
	return prepare_run() ?: start_program(arguments, &this_run);
}
