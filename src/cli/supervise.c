/*
 * The parent stays out of the way. The program keeps the process group and the terminal, gets each
 * signal once, whether that was sent to the parent or to the group, and the parent stops, goes on
 * and dies as the program does.
 */
#include "cli/supervise.h"

#include "cli/cli.h"
#include "config/checks.h"
#include "config/rules.h"
#include "fault/rule.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct run {
	pid_t program, witness, janitor;
	int witness_fd;
	char *fired_path, *findings_path; /* or NULL */
};

static int note_required(const struct rule *rule, void *context, struct refusal *why)
{
	*(bool *)context |= !(rule->keys & RULE_OPTIONAL);
	return 0;
}

bool file_has_line(FILE *file, const char *text)
{
	char line[RULE_TEXT_SIZE + 1];

	rewind(file);
	while (fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strcmp(line, text))
			return true;
	}
	return false;
}

struct audit {
	FILE *fired;
	bool has_gap;
};

static int check_fired(const struct rule *rule, void *context, struct refusal *why)
{
	struct audit *audit = context;

	if (rule->keys & RULE_OPTIONAL || file_has_line(audit->fired, rule->text))
		return 0;
	complain("the rule '%s' fired in no process; add `optional` if it need not", rule->text);
	audit->has_gap = true;
	return 0;
}

static int audit_rules(FILE *fired, const char *rules)
{
	struct audit audit = { fired };
	struct refusal why;

	if (fired)
		rules_parse("", rules, check_fired, &audit, &why);
	return audit.has_gap || !fired ? EXIT_UNFIRED : 0;
}

static int audit_findings(FILE *findings)
{
	char names[CHECK_COUNT * FIELD_TEXT_SIZE];
	int length = 0;

	if (!findings)
		return fail(EXIT_FINDINGS, "--check: cannot read the file of findings");
	for (const struct field *check = checks; check->name; check++) {
		if (file_has_line(findings, check->name))
			length += snprintf(names + length, sizeof(names) - length, "%s%s",
					   length ? "," : "", check->name);
	}
	return length ? fail(EXIT_FINDINGS, "--check has found misuse: %s", names) : 0;
}

/* A debugger follows the process that it started, which therefore has to become the program. */
static bool is_debugged(void)
{
	char line[STATUS_LINE_SIZE];
	long tracer = strtol(process_status(getpid(), "TracerPid:", line), NULL, 10);
	const char *name = process_status(tracer, "Name:", line);

	return strstr(name, "gdb") || strstr(name, "lldb");
}

static pid_t fork_dependent(void)
{
	pid_t parent = getpid(), child = fork();

	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_CANNOT_RUN);
	return child;
}

/* The program's pipes must end when the program closes them. */
static void keep_only(int fd)
{
	close_range(STDIN_FILENO, STDOUT_FILENO, 0);
	close_range(STDERR_FILENO + 1, fd - 1, 0);
	close_range(fd + 1, UINT_MAX, 0);
}

static bool take_pending(int signal)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, signal);
	return sigtimedwait(&only, NULL, &(struct timespec){ 0 }) == signal;
}

/* Nothing in a signal says that the whole group got it. A third member that has it too does. */
static __attribute__((noreturn)) void bear_witness(int fd)
{
	unsigned char signal;

	prctl(PR_SET_NAME, "signal-witness");
	keep_only(fd);
	close(STDERR_FILENO);
	while (read(fd, &signal, 1) == 1 && write(fd, &(bool){ take_pending(signal) }, 1) == 1)
		continue;
	_exit(EXIT_SUCCESS);
}

static bool start_witness(struct run *run)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return false;
	run->witness = fork_dependent();
	if (!run->witness)
		bear_witness(fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
	run->witness_fd = fcntl(ends[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	close(ends[0]);
	close(ends[1]);
	return run->witness > 0;
}

static bool has_reached_program(const struct run *run, unsigned char signal)
{
	bool was_seen = false;

	/* A second SIGCONT does no harm, and the witness may be stopped. */
	if (signal == SIGCONT) {
		kill(run->witness, SIGCONT);
		return false;
	}
	return send(run->witness_fd, &signal, 1, MSG_NOSIGNAL) == 1 &&
	       read(run->witness_fd, &was_seen, 1) == 1 && was_seen &&
	       getpgid(run->program) == getpgrp();
}

static void suffer(int signal)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, signal);
	sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

/* Whoever sent SIGSTOP to the program alone will send SIGCONT to it alone, so we do not stop. */
static int await_end(const struct run *run, const sigset_t *all)
{
	for (;;) {
		siginfo_t info;
		int status, signal = sigwaitinfo(all, &info);

		if (signal > 0 && signal != SIGCHLD && !has_reached_program(run, signal)) {
			if (info.si_code == SI_QUEUE)
				sigqueue(run->program, signal, info.si_value);
			else
				kill(run->program, signal);
		}
		if (waitpid(run->program, &status, WNOHANG | WUNTRACED) <= 0)
			continue;
		if (!WIFSTOPPED(status))
			return status;
		if (WSTOPSIG(status) != SIGSTOP)
			suffer(WSTOPSIG(status));
	}
}

static void remove_files(const struct run *run)
{
	if (run->fired_path)
		unlink(run->fired_path);
	if (run->findings_path)
		unlink(run->findings_path);
}

/* Removes the files if we are killed. In a group of its own, it outlives the whole of ours. */
static __attribute__((noreturn)) void clean_up_after(pid_t parent, const struct run *run,
						     const sigset_t *all)
{
	prctl(PR_SET_NAME, "janitor");
	closefrom(STDIN_FILENO);
	prctl(PR_SET_PDEATHSIG, SIGHUP);
	while (getppid() == parent)
		sigwaitinfo(all, NULL);
	remove_files(run);
	_exit(EXIT_SUCCESS);
}

static bool start_janitor(struct run *run, const sigset_t *all)
{
	pid_t parent = getpid();

	run->janitor = fork();
	if (!run->janitor)
		clean_up_after(parent, run, all);
	return run->janitor > 0 && !setpgid(run->janitor, 0);
}

static void dismiss(pid_t helper)
{
	kill(helper, SIGKILL);
	waitpid(helper, NULL, 0);
}

static __attribute__((noreturn)) void watch(const struct run *run, const char *rules,
					    const sigset_t *all)
{
	keep_only(run->witness_fd);

	FILE *fired = run->fired_path ? fopen(run->fired_path, "re") : NULL;
	FILE *findings = run->findings_path ? fopen(run->findings_path, "re") : NULL;
	int status = await_end(run, all);

	remove_files(run);
	dismiss(run->witness);
	dismiss(run->janitor);

	int by_rules = run->fired_path ? audit_rules(fired, rules) : 0;
	int by_checks = run->findings_path ? audit_findings(findings) : 0;

	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status) ?: by_checks ?: by_rules);
	/* The core that matters is the program's. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	prctl(PR_SET_DUMPABLE, 0);
	suffer(WTERMSIG(status));
	_exit(128 + WTERMSIG(status));
}

static bool create_file(char **path, const char *variable)
{
	int fd;

	if (asprintf(path, "%s/verbatim-run-XXXXXX", temporary_folder()) < 0)
		return false;
	fd = mkstemp(*path);
	if (fd < 0)
		return false;
	close(fd);
	set_joined(variable, getenv(variable), "\n", *path);
	return true;
}

int supervise(const char *rules, bool is_checked)
{
	struct sigaction on_child;
	bool has_required = false;
	sigset_t all, before;
	struct refusal why;
	static struct run run;

	rules_parse("", rules, note_required, &has_required, &why);
	if (!has_required && !is_checked)
		return 0;
	if (is_debugged()) {
		if (has_required)
			complain("under a debugger, nothing checks that the rules fire");
		return 0;
	}
	if ((has_required && !create_file(&run.fired_path, FIRED_VARIABLE)) ||
	    (is_checked && !create_file(&run.findings_path, FINDINGS_VARIABLE))) {
		complain("cannot create a temporary file (set TMPDIR): %s", strerror(errno));
		remove_files(&run);
		return EXIT_CANNOT_RUN;
	}
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &on_child);
	run.program = start_janitor(&run, &all) && start_witness(&run) ? fork_dependent() : -1;
	if (run.program > 0)
		watch(&run, rules, &all);
	if (run.program < 0) {
		complain("cannot start a process: %s", strerror(errno));
		remove_files(&run);
		return EXIT_CANNOT_RUN;
	}
	sigaction(SIGCHLD, &on_child, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return 0;
}
