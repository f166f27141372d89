#include "support/sandbox.h"

#include "support/command.h"

#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLDER_TEMPLATE "/tmp/verbatim-test-XXXXXX"

static char folder[sizeof(FOLDER_TEMPLATE)];
static char *outer_path;

static int run_checked(const char *line)
{
	struct command command;
	int status = command_run(&command, 30, "%s", line);

	if (status)
		command_report(&command);
	command_free(&command);
	return status;
}

int sandbox_enter(void **state)
{
	char path[PATH_MAX * 4];

	outer_path = outer_path ?: strdup(getenv("PATH") ?: "/usr/bin:/bin");
	memcpy(folder, FOLDER_TEMPLATE, sizeof(folder));
	if (!mkdtemp(folder) || chdir(folder) != 0)
		return -1;
	snprintf(path, sizeof(path), "%s/bin:%s:/usr/sbin:/sbin", folder, outer_path);
	setenv("PATH", path, true);
	setenv("PREFIX", folder, true);
	setenv("LC_ALL", "C", true);
	setenv("UNPRIVILEGED", getuid() ? "" : "setpriv --reuid 65534 --regid 65534 --clear-groups",
	       true);
	return run_checked("mkdir bin lib && cp '" VERBATIM_COMMAND "' bin && "
			   "cp \"$(dirname '" VERBATIM_COMMAND "')\"/../lib/*verbatim* lib && "
			   "chmod -R a+rX . && chmod 1777 .");
}

int sandbox_leave(void **state)
{
	return chdir("/") ?: run_checked("rm -r \"$PREFIX\"");
}

bool text_matches(const char *text, const char *pattern)
{
	regex_t compiled;
	bool matches;

	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB) != 0)
		abort();
	matches = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return matches;
}
