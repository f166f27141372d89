#include "support/command.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FIRST_NAP_MICROSECONDS 500
/* Long enough not to disturb a benchmark that has every core busy. */
#define LONGEST_NAP_MICROSECONDS 20000

static void require(bool condition, const char *what)
{
	if (!condition) {
		perror(what);
		abort();
	}
}

static int create_capture(void)
{
	int fd = memfd_create("output", MFD_CLOEXEC);

	require(fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0, "memfd_create");
	return fd;
}

static char *read_capture(int fd)
{
	struct stat status;
	char *text;

	require(fstat(fd, &status) == 0, "fstat");
	text = calloc(1, (size_t)status.st_size + 1);
	require(text && pread(fd, text, (size_t)status.st_size, 0) >= 0, "pread");
	return text;
}

static _Noreturn void become_command(const struct command *command)
{
	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(nothing, STDIN_FILENO);
	dup2(command->out_fd, STDOUT_FILENO);
	dup2(command->err_fd, STDERR_FILENO);
	execl("/bin/sh", "sh", "-c", command->line, NULL);
	_exit(127);
}

void command_start(struct command *command, const char *format, ...)
{
	va_list arguments;

	*command = (struct command){ .out_fd = create_capture(), .err_fd = create_capture() };
	va_start(arguments, format);
	require(vasprintf(&command->line, format, arguments) >= 0, "vasprintf");
	va_end(arguments);
	command->pid = fork();
	require(command->pid >= 0, "fork");
	if (!command->pid)
		become_command(command);
	setpgid(command->pid, 0); /* whichever of us comes first */
}

/* Does not reap, so the group's number stays ours until command_finish(). */
bool command_is_running(const struct command *command)
{
	siginfo_t info = { 0 };

	require(waitid(P_PID, (id_t)command->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0,
		"waitid");
	return !info.si_pid;
}

static double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / SECOND;
}

bool command_wait_until(const struct command *command, bool (*is_true)(const void *argument),
			const void *argument, int seconds)
{
	double deadline = seconds_now() + seconds;

	for (useconds_t nap = FIRST_NAP_MICROSECONDS;;
	     nap = MIN(2 * nap, LONGEST_NAP_MICROSECONDS)) {
		bool is_last_look = !command_is_running(command) || seconds_now() >= deadline;

		if (is_true(argument))
			return true;
		if (is_last_look)
			return false;
		usleep(nap);
	}
}

struct awaited_text {
	const struct command *command;
	const char *text;
};

static bool has_printed(const void *argument)
{
	const struct awaited_text *awaited = argument;
	char *out = read_capture(awaited->command->out_fd);
	char *err = read_capture(awaited->command->err_fd);
	bool found = strstr(out, awaited->text) || strstr(err, awaited->text);

	free(out);
	free(err);
	return found;
}

bool command_wait_for_text(const struct command *command, const char *text, int seconds)
{
	struct awaited_text awaited = { command, text };

	return command_wait_until(command, has_printed, &awaited, seconds);
}

static bool has_ended(const void *command)
{
	return !command_is_running(command);
}

int command_finish(struct command *command, int seconds)
{
	bool ended = command_wait_until(command, has_ended, command, seconds);
	int status;

	kill(-command->pid, SIGKILL);
	require(waitpid(command->pid, &status, 0) > 0, "waitpid");
	if (!ended)
		command->status = COMMAND_TIMED_OUT;
	else
		command->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	command->out = read_capture(command->out_fd);
	command->err = read_capture(command->err_fd);
	close(command->out_fd);
	close(command->err_fd);
	return command->status;
}

void command_report(const struct command *command)
{
	fprintf(stderr, "$ %s\n%s%s", command->line, command->out, command->err);
	if (command->status == COMMAND_TIMED_OUT)
		fprintf(stderr, "[timed out]\n");
	else
		fprintf(stderr, "[exit status %d]\n", command->status);
}

void command_free(struct command *command)
{
	free(command->line);
	free(command->out);
	free(command->err);
}
