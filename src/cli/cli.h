/* What the subcommands share. */
#pragma once

#include "base/refusal.h"

enum {
	EXIT_USAGE = 2,
	EXIT_UNFIRED = 3,
	EXIT_FINDINGS = 4,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

/* Takes the arguments after "run". Returns, with an exit status, only if it starts no program. */
int command_run(char **arguments);
/* Its two first steps, for `rds node` too. The first stops at an operand, or at --help. */
int take_run_options(char ***arguments);
int prepare_run(void);
int command_inject(char **arguments);
int command_explore(char **arguments);
int command_view(char **arguments);
int command_stat(char **arguments);
int command_top(char **arguments);
int command_ping(char **arguments);
int command_help(void);

bool is_help(const char *argument);

struct option;
/*
 * getopt_long() for a subcommand, which complains before it returns '?'. @letters begins with ':'.
 * The operands are left from arguments[optind - 1] on.
 */
int next_option(char **arguments, const char *letters, const struct option *options,
		const char *usage);

/* Exits if an allocation has failed. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* Sets @variable to @first and @second, with @separator between them if there are both. */
void set_joined(const char *variable, const char *first, const char *separator, const char *second);

#define STATUS_LINE_SIZE 128
/* What follows @field in /proc/PID/status, or "". */
const char *process_status(long pid, const char *field, char line[STATUS_LINE_SIZE]);
/* Also if it is @ancestor. */
bool process_descends_from(pid_t pid, pid_t ancestor);

const char *temporary_folder(void);

/* "verbatim: ", the text and a newline, on standard error. */
void complain(const char *format, ...) PRINTF_LIKE(1);

/* Complains and evaluates to @status. */
#define fail(status, ...) (complain(__VA_ARGS__), (status))
