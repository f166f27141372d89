/* Tests of the command as a user meets it. Each is a shell line and what must come of it. */
#pragma once

#include "base/base.h"

/* The patterns are extended regular expressions. Without one, that stream must stay empty. */
struct shell_case {
	const char *name, *line;
	int status;
	const char *out, *err;
};

/* Runs each in a sandbox of its own, as a cmocka group. */
int shell_cases_run(const struct shell_case *cases, size_t count);
