/* log_line(): what it folds, and what it leaves alone in the process that it lives in. */
#include "host/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static char output[1 << 18];

/* Runs @scenario in a new process, which must exit with 0. Returns how many lines it logged. */
static int lines_logged_by(int (*scenario)(void))
{
	int fd = memfd_create("log", 0), status, lines = 0;
	ssize_t length;
	pid_t pid;

	assert_int_equal(fcntl(fd, F_SETFL, O_APPEND), 0);
	pid = fork();
	if (!pid) {
		clearenv();
		dup2(fd, STDERR_FILENO);
		_exit(scenario());
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	length = pread(fd, output, sizeof(output) - 1, 0);
	assert_in_range(length, 0, sizeof(output) - 2);
	output[length] = '\0';
	close(fd);
	for (const char *line = output; *line; line = strchr(line, '\n') + 1, lines++) {
		assert_memory_equal(line, "verbatim: ", strlen("verbatim: "));
		assert_non_null(strchr(line, '\n'));
	}
	return lines;
}

static int repeat_one_line(void)
{
	for (int i = 0; i < 500; i++)
		log_line("QP %#x failed", 1);
	log_line("QP %#x failed", 2);
	return 0;
}

static void repeats_are_folded_and_hide_no_other_line(void **state)
{
	lines_logged_by(repeat_one_line);
	assert_string_equal(output, "verbatim: QP 0x1 failed\n"
				    "verbatim: QP 0x1 failed (10 like this folded so far)\n"
				    "verbatim: QP 0x1 failed (100 like this folded so far)\n"
				    "verbatim: QP 0x2 failed\n");
}

static void *count_up(void *unused)
{
	for (int i = 0; i < 10000; i++)
		log_line("key %#x of ::ffff:10.0.0.%d is bad", i + 1, i);
	return NULL;
}

static int count_up_in_four_threads(void)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_create(&threads[i], NULL, count_up, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	log_line("something else");
	return 0;
}

static void changing_numbers_do_not_flood(void **state)
{
	assert_int_equal(lines_logged_by(count_up_in_four_threads), 16 + 4 + 1);
	assert_non_null(strstr(output, "(more like this will be folded)\n"));
	assert_non_null(strstr(output, "(10000 like this folded so far)\n"));
	assert_non_null(strstr(output, "verbatim: something else\n"));
}

static int vary_the_words(void)
{
	for (int i = 0; i < 26 * 26 * 26; i++)
		log_line("%c%c%c", 'a' + i % 26, 'a' + i / 26 % 26, 'a' + i / 26 / 26);
	return 0;
}

static void changing_words_do_not_flood(void **state)
{
	assert_int_equal(lines_logged_by(vary_the_words), 256 + 16 + 4);
}

static int log_in_parent_and_child(void)
{
	int status;

	log_line("the same");
	if (!fork()) {
		log_line("the same");
		_exit(0);
	}
	return wait(&status) < 0 || status;
}

static void a_forked_child_speaks_for_itself(void **state)
{
	assert_int_equal(lines_logged_by(log_in_parent_and_child), 2);
}

static int log_a_long_line(void)
{
	log_line("%5000s", "end");
	return 0;
}

static void a_long_line_is_cut_and_still_ends(void **state)
{
	assert_int_equal(lines_logged_by(log_a_long_line), 1);
}

static int log_to_a_missing_folder(void)
{
	setenv("VERBATIM_LOG", "/dev/null/log", true);
	errno = EDOM;
	log_line("not lost");
	return errno != EDOM;
}

static void an_unwritable_log_falls_back_and_keeps_errno(void **state)
{
	assert_int_equal(lines_logged_by(log_to_a_missing_folder), 1);
}

static bool is_sigpipe_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	return sigismember(&pending, SIGPIPE);
}

static int log_to_a_broken_pipe(void)
{
	sigset_t sigpipe, before;
	int ends[2];

	if (pipe(ends) || dup2(ends[1], STDERR_FILENO) < 0 || close(ends[0]))
		return 1;
	signal(SIGPIPE, SIG_DFL);
	log_line("while it would kill");
	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	sigprocmask(SIG_BLOCK, &sigpipe, &before);
	log_line("while it is blocked");
	if (sigismember(&before, SIGPIPE) || is_sigpipe_pending())
		return 2;
	raise(SIGPIPE);
	log_line("while the program has one pending");
	return is_sigpipe_pending() ? 0 : 3;
}

static void a_broken_pipe_leaves_sigpipe_as_it_was(void **state)
{
	assert_int_equal(lines_logged_by(log_to_a_broken_pipe), 0);
}

static int log_past_the_size_limit(void)
{
	log_line("fits");
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, 1 });
	log_line("would raise SIGXFSZ");
	return 0;
}

static void a_limit_on_file_size_raises_no_signal(void **state)
{
	assert_int_equal(lines_logged_by(log_past_the_size_limit), 1);
}

static int log_while_cancelled(void)
{
	pthread_cancel(pthread_self());
	log_line("one");
	log_line("two");
	return 0;
}

static void logging_is_no_cancellation_point(void **state)
{
	assert_int_equal(lines_logged_by(log_while_cancelled), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(repeats_are_folded_and_hide_no_other_line),
		cmocka_unit_test(changing_numbers_do_not_flood),
		cmocka_unit_test(changing_words_do_not_flood),
		cmocka_unit_test(a_forked_child_speaks_for_itself),
		cmocka_unit_test(a_long_line_is_cut_and_still_ends),
		cmocka_unit_test(an_unwritable_log_falls_back_and_keeps_errno),
		cmocka_unit_test(a_broken_pipe_leaves_sigpipe_as_it_was),
		cmocka_unit_test(a_limit_on_file_size_raises_no_signal),
		cmocka_unit_test(logging_is_no_cancellation_point),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
