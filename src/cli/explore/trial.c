/*
 * Each run has a keeper: a child of the command that starts the program, inherits its orphans, and
 * clears up. It has a session of its own, so that it lives to do so whatever ends the command.
 */
#include "cli/explore/trial.h"

#include "cli/cli.h"
#include "cli/supervise.h"
#include "config/rules.h"
#include "host/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Between SIGTERM and SIGKILL, in which a launcher can remove its files. */
#define GRACE SECOND
#define KILL_INTERVAL (50 * MILLISECOND)
#define KILL_PATIENCE (10 * SECOND)
/* What a shell adds to the signal of which its command has died. */
#define SHELL_SIGNAL_BASE 128

static sigset_t awaited, original_mask;
static int interruption;
static struct outcome *outcome; /* shared with the keeper */

struct keeper {
	const struct trial *trial;
	char folder[PATH_MAX];
	pid_t program;
	int signal_fd, output_fd;
	bool has_children, has_program, is_dismissed;
	int status;
};

static void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		exit(fail(EXIT_CANNOT_RUN, "out of memory"));
	return memory;
}

struct survey *survey_create(bool counts_verbs)
{
	struct survey *survey = map_shared(sizeof(*survey));

	survey->counts_verbs = counts_verbs;
	return survey;
}

static void give_up(const char *task)
{
	outcome->ending = ENDING_UNSTARTED;
	outcome->exit_status = EXIT_CANNOT_RUN;
	outcome->output_size = snprintf(outcome->output, KEPT_OUTPUT, "verbatim: cannot %s: %s\n",
					task, strerror(errno));
}

/* Good until the next call. */
static const char *in_folder(const struct keeper *keeper, const char *name)
{
	static char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", keeper->folder, name);
	return path;
}

static int create_file(const struct keeper *keeper, const char *name)
{
	return open(in_folder(keeper, name), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static __attribute__((noreturn)) void become_program(const struct keeper *keeper, int output_fd)
{
	const struct trial *trial = keeper->trial;

	/* A script's `kill 0` is not for the keeper. */
	setpgid(0, 0);
	dup2(output_fd, STDOUT_FILENO);
	dup2(output_fd, STDERR_FILENO);
	close(STDIN_FILENO);
	open("/dev/null", O_RDONLY);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	sigprocmask(SIG_SETMASK, &original_mask, NULL);

	set_joined("TMPDIR", in_folder(keeper, "tmp"), "", NULL);
	if (trial->survey)
		set_joined(SURVEY_VARIABLE, in_folder(keeper, "survey"), "", NULL);
	/* `run` takes these for an outer run's, and leaves it to us to see whether they fire. */
	if (trial->rules) {
		set_joined("VERBATIM_FAULT", getenv("VERBATIM_FAULT"), "\n", trial->rules);
		set_joined(FIRED_VARIABLE, getenv(FIRED_VARIABLE), "\n",
			   in_folder(keeper, "fired"));
	}
	outcome->exit_status = command_run(trial->arguments);
	outcome->ending = ENDING_UNSTARTED;
	_exit(EXIT_CANNOT_RUN);
}

/* False if there is nothing more for now. */
static bool take_output(struct keeper *keeper)
{
	size_t at = outcome->output_size % KEPT_OUTPUT;
	ssize_t size = read(keeper->output_fd, outcome->output + at, KEPT_OUTPUT - at);

	if (!size) {
		close(keeper->output_fd);
		keeper->output_fd = -1;
	}
	outcome->output_size += MAX(size, 0);
	return size > 0;
}

static void take_signals(struct keeper *keeper)
{
	struct signalfd_siginfo signal;
	pid_t child;
	int status;

	while (read(keeper->signal_fd, &signal, sizeof(signal)) > 0)
		keeper->is_dismissed |= signal.ssi_signo == SIGTERM;
	while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
		if (child == keeper->program) {
			keeper->has_program = false;
			keeper->status = status;
		}
	}
	keeper->has_children = child == 0;
}

/* Sees to the next thing that happens. False if @deadline has passed. */
static bool attend(struct keeper *keeper, uint64_t deadline)
{
	struct pollfd fds[] = { { keeper->signal_fd, POLLIN }, { keeper->output_fd, POLLIN } };
	uint64_t time = host_now();

	if (time >= deadline)
		return false;
	poll(fds, ARRAY_SIZE(fds), (int)MIN((deadline - time) / MILLISECOND + 1, INT_MAX));
	if (fds[0].revents)
		take_signals(keeper);
	if (fds[1].revents)
		take_output(keeper);
	return true;
}

static void note_straggler(long pid)
{
	char line[STATUS_LINE_SIZE], *list = outcome->stragglers;
	const char *name = process_status(pid, "Name:\t", line);
	size_t length = strlen(list);

	snprintf(list + length, sizeof(outcome->stragglers) - length, "%s%.*s (pid %ld)",
		 length ? ", " : "", (int)strcspn(name, "\n"), name, pid);
}

static void terminate(long pid)
{
	kill(pid, SIGTERM);
	kill(pid, SIGCONT);
}

static void kill_outright(long pid)
{
	kill(pid, SIGKILL);
}

static void visit_descendants(void (*visit)(long pid))
{
	DIR *processes = opendir("/proc");

	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		long pid = strtol(entry->d_name, NULL, 10);

		if (pid && pid != getpid() && process_descends_from(pid, getpid()))
			visit(pid);
	}
	if (processes)
		closedir(processes);
}

static void outwait_children(struct keeper *keeper, uint64_t time)
{
	uint64_t deadline = host_now() + time;

	while (keeper->has_children && attend(keeper, deadline))
		continue;
}

/* It takes rounds, since a process may fork while we go through the list. */
static void end_descendants(struct keeper *keeper)
{
	if (keeper->has_children)
		visit_descendants(terminate);
	outwait_children(keeper, GRACE);
	for (uint64_t waited = 0; keeper->has_children && waited < KILL_PATIENCE;
	     waited += KILL_INTERVAL) {
		visit_descendants(kill_outright);
		outwait_children(keeper, KILL_INTERVAL);
	}
	while (!keeper->has_children && take_output(keeper))
		continue;
}

static bool is_crash(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGILL ||
	       signal == SIGFPE || signal == SIGTRAP || signal == SIGSYS;
}

static void judge(const struct keeper *keeper)
{
	if (keeper->is_dismissed) {
		outcome->ending = ENDING_INTERRUPTED;
	} else if (keeper->has_program) {
		outcome->ending = ENDING_HANG;
		visit_descendants(note_straggler);
	} else if (WIFSIGNALED(keeper->status)) {
		outcome->signal = WTERMSIG(keeper->status);
		outcome->ending = is_crash(outcome->signal) ? ENDING_CRASH : ENDING_FAILURE;
	} else if (outcome->ending != ENDING_UNSTARTED && WEXITSTATUS(keeper->status)) {
		outcome->exit_status = WEXITSTATUS(keeper->status);
		outcome->ending = ENDING_FAILURE;
		if (is_crash(outcome->exit_status - SHELL_SIGNAL_BASE)) {
			outcome->signal = outcome->exit_status - SHELL_SIGNAL_BASE;
			outcome->ending = ENDING_CRASH;
		}
	}
}

static void run_program(struct keeper *keeper)
{
	uint64_t start = host_now();
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) || (keeper->program = fork()) < 0) {
		give_up("start a process");
		return;
	}
	if (!keeper->program)
		become_program(keeper, ends[1]);
	close(ends[1]);
	keeper->output_fd = ends[0];
	fcntl(keeper->output_fd, F_SETFL, O_NONBLOCK);
	keeper->has_children = keeper->has_program = true;
	while (keeper->has_program && !keeper->is_dismissed &&
	       attend(keeper, start + keeper->trial->time_limit))
		continue;
	outcome->duration = host_now() - start;
	judge(keeper);
	end_descendants(keeper);
}

static void collect_firings(const char *rules, FILE *fired)
{
	char *rest = strdupa(rules);

	for (unsigned i = 0; rest && *rest; i++)
		outcome->fired |= (uint32_t)file_has_line(fired, strsep(&rest, "\n")) << i;
}

/* The program could write anything there. */
static void collect_survey(struct survey *survey, int fd)
{
	ssize_t size = pread(fd, survey, sizeof(*survey), 0);

	survey->process_count =
		size == sizeof(*survey) ? MIN(survey->process_count, SURVEYED_PROCESSES) : 0;
	for (unsigned i = 0; i < survey->process_count; i++) {
		survey->processes[i].name[RULE_NAME_SIZE - 1] = '\0';
		survey->processes[i].command_line[COMMAND_LINE_SIZE - 1] = '\0';
	}
}

static bool begin_survey(const struct survey *survey, int fd)
{
	return !ftruncate(fd, sizeof(*survey)) &&
	       write(fd, survey, offsetof(struct survey, processes)) > 0;
}

static void run_in_folder(struct keeper *keeper)
{
	const struct trial *trial = keeper->trial;
	int survey_fd = create_file(keeper, "survey");
	FILE *fired = fdopen(create_file(keeper, "fired"), "r");

	if (!fired || mkdir(in_folder(keeper, "tmp"), 0700) ||
	    (trial->survey && !begin_survey(trial->survey, survey_fd))) {
		give_up("create a temporary file");
	} else {
		run_program(keeper);
		collect_firings(trial->rules ?: "", fired);
		if (trial->survey)
			collect_survey(trial->survey, survey_fd);
	}
	if (fired)
		fclose(fired);
	close(survey_fd);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	remove(path);
	return 0;
}

static void keep(const struct trial *trial, pid_t command)
{
	struct keeper keeper = { .trial = trial };
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != command)
		return;
	keeper.signal_fd = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
	snprintf(keeper.folder, PATH_MAX, "%s/verbatim-XXXXXX", temporary_folder());
	if (keeper.signal_fd < 0 || !mkdtemp(keeper.folder)) {
		give_up("create a temporary folder (set TMPDIR)");
		return;
	}
	run_in_folder(&keeper);
	nftw(keeper.folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void trials_begin(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };

	outcome = map_shared(sizeof(*outcome));
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		struct sigaction action;

		if (!sigaction(endings[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, endings[i]);
	}
	sigprocmask(SIG_BLOCK, &awaited, &original_mask);
}

void trials_end(void)
{
	fflush(stdout);
	if (interruption)
		raise(interruption);
	sigprocmask(SIG_UNBLOCK, &awaited, NULL);
}

static void await_keeper(pid_t keeper)
{
	int status;

	while (!waitpid(keeper, &status, WNOHANG)) {
		int signal = sigwaitinfo(&awaited, NULL);

		if (signal > 0 && signal != SIGCHLD) {
			interruption = signal;
			kill(keeper, SIGTERM);
		}
	}
	if (interruption) {
		outcome->ending = ENDING_INTERRUPTED;
	} else if (status || outcome->ending == ENDING_INTERRUPTED) {
		errno = EINTR;
		give_up("finish a run, whose parent was killed");
	}
}

const struct outcome *trial_run(const struct trial *trial)
{
	pid_t command = getpid(), keeper;

	if (outcome->ending >= ENDING_UNSTARTED)
		return outcome;
	memset(outcome, 0, offsetof(struct outcome, output));
	fflush(stdout);
	keeper = fork();
	if (!keeper) {
		keep(trial, command);
		_exit(EXIT_SUCCESS);
	}
	if (keeper < 0)
		give_up("start a process");
	else
		await_keeper(keeper);
	return outcome;
}
