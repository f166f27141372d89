/*
 * `verbatim run` turns its options into variables, adds the library to LD_PRELOAD and becomes the
 * program. Nothing stays in between, so signals and the exit status need no forwarding.
 */
#include "cli/cli.h"
#include "cli/program.h"
#include "config/interfaces.h"
#include "config/settings.h"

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

/* Sets @variable to @first and @second, with @separator between them if there are both. */
static void set_joined(const char *variable, const char *first, const char *separator,
		       const char *second)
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
	bool is_list = option->type == FIELD_LIST || option->type == FIELD_INTERFACES;

	option_variable(option, variable);
	set_joined(variable, is_list ? getenv(variable) : NULL, ",", value);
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
static int take_option(char ***arguments)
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
	export_option(option, value);
	return 0;
}

/* The program may change its directory before it has anything to log. */
static void make_log_absolute(void)
{
	const char *log = getenv("VERBATIM_LOG");
	char folder[PATH_MAX];

	if (log && *log && *log != '/' && getcwd(folder, sizeof(folder)))
		set_joined("VERBATIM_LOG", folder, "/", log);
}

/* Creates nothing: a run without failures leaves no file. */
static int check_log(const struct settings *settings)
{
	char path[sizeof(settings->log)];
	int fd;

	if (!settings_log_path(settings, getpid(), path))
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

/* Reads the variables as the library will, so that a mistake in an inherited one shows now. */
static int check_environment(void)
{
	struct settings settings;
	struct refusal why;
	int error;

	make_log_absolute();
	if (settings_from_environment(&settings, &why) || interfaces_resolve(&settings.net, &why))
		return fail(EXIT_USAGE, "%s", why.text);
	error = settings.log[0] ? check_log(&settings) : 0;
	if (error)
		return fail(EXIT_USAGE, "--log: cannot write to %s: %s", settings.log,
			    strerror(error));
	return 0;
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

static int start_program(char **arguments)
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
	execvp(program, arguments);
	if (errno == ENOENT)
		return fail(EXIT_NOT_FOUND, "%s: its interpreter was not found", name);
	return fail(EXIT_CANNOT_RUN, "%s: %s", name, strerror(errno));
}

int command_run(char **arguments)
{
	while (*arguments && **arguments == '-') {
		if (strcmp(*arguments, "--") == 0) {
			arguments++;
			break;
		}
		if (is_help(*arguments))
			return command_help();
		if (take_option(&arguments))
			return EXIT_USAGE;
	}
	if (!*arguments)
		return fail(EXIT_USAGE, "no program given: verbatim run [OPTION]... -- PROGRAM");
	return check_environment() ?: start_program(arguments);
}
