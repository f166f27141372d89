/* Tests of the command as a user meets it. Each is a shell line and what must come of it. */
#pragma once

#include "base/base.h"

/* The patterns are extended regular expressions. Without one, that stream must stay empty. */
struct shell_case {
	const char *name, *line;
	int status;
	const char *out, *err;
};

/* Skips the running case, and says why, if this user may not create namespaces. */
void need_namespaces(void);

/*
 * Runs each in a sandbox of its own, as a cmocka group. One whose line has `unshare` or IN_NETWORK
 * needs namespaces.
 */
int shell_cases_run(const struct shell_case *cases, size_t count);
