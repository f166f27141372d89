/* What the subcommands share. */
#pragma once

#include "base/refusal.h"

enum {
	EXIT_USAGE = 2,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

/* Takes the arguments after "run". Returns, with an exit status, only if it starts no program. */
int command_run(char **arguments);
int command_ping(char **arguments);
int command_help(void);

bool is_help(const char *argument);

/* "verbatim: ", the text and a newline, on standard error. */
void complain(const char *format, ...) PRINTF_LIKE(1);

/* Complains and evaluates to @status. */
#define fail(status, ...) (complain(__VA_ARGS__), (status))
