/*
 * Runs shell commands for tests and benchmarks. A command is a process group of its own, with its
 * output captured, and does not outlive its caller. VERBATIM_COMMAND is the path of `verbatim`.
 * A failure of the machinery itself, such as fork(), aborts.
 */
#pragma once

#include "base/base.h"

#define COMMAND_TIMED_OUT (-1)
/* Of a test that lacks a right. It prints "SKIPPED: " and the reason first, as a case does. */
#define EXIT_SKIPPED 77

struct command {
	pid_t pid;
	int out_fd, err_fd;
	char *line;

	/* Set by command_finish(). */
	int status; /* the exit status, 128 plus the fatal signal, or COMMAND_TIMED_OUT */
	char *out, *err;
};

/* The line goes to `sh -c`. Begin it with "exec" if @pid is to be the program's own. */
void command_start(struct command *command, const char *format, ...) PRINTF_LIKE(2);
bool command_is_running(const struct command *command);
/* Waits until standard output or error contains @text. False if it ends or time runs out first. */
bool command_wait_for_text(const struct command *command, const char *text, int seconds);
/* Waits at most @seconds, then kills whatever is left of the group. Returns the status. */
int command_finish(struct command *command, int seconds);
/* Shows a finished command's line, status and output on standard error. */
void command_report(const struct command *command);
void command_free(struct command *command);

/* Starts and finishes. */
#define command_run(command, seconds, ...) \
	(command_start(command, __VA_ARGS__), command_finish(command, seconds))

/* Waits until @is_true(@argument), or @command has ended, or time runs out. Returns the former. */
bool command_wait_until(const struct command *command, bool (*is_true)(const void *argument),
			const void *argument, int seconds);
