#include "link/harness.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

struct board *board;
void (*_Atomic before_next_copy)(void);
void (*_Atomic after_next_copy)(void);

static ssize_t copy_directly(long call, pid_t pid, const struct iovec *local,
			     unsigned long local_count, const struct iovec *remote,
			     unsigned long remote_count)
{
	void (*hook)(void) = atomic_exchange(&before_next_copy, NULL);

	if (hook)
		hook();

	ssize_t copied = syscall(call, pid, local, local_count, remote, remote_count, 0);

	board->direct_copies += copied > 0;
	hook = atomic_exchange(&after_next_copy, NULL);
	if (hook)
		hook();
	return copied;
}

__attribute__((visibility("default"))) ssize_t
process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
		 const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	return copy_directly(SYS_process_vm_readv, pid, local, local_count, remote, remote_count);
}

__attribute__((visibility("default"))) ssize_t
process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
		  const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	return copy_directly(SYS_process_vm_writev, pid, local, local_count, remote, remote_count);
}

int board_clear(void **state)
{
	/* A new one, since a failed test may have left children behind. */
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	before_next_copy = NULL;
	after_next_copy = NULL;
	return board == MAP_FAILED;
}

void harness_init(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	confine();
}

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void pause_for(uint64_t nanoseconds)
{
	nanosleep(&(struct timespec){ nanoseconds / SECOND, nanoseconds % SECOND }, NULL);
}

void spin_for(uint64_t nanoseconds)
{
	for (uint64_t end = now() + nanoseconds; now() < end;)
		;
}

uint32_t draw(uint64_t *seed, uint32_t bound)
{
	uint64_t word;

	fill_pattern(&word, sizeof(word), ++*seed);
	return (word >> 32) % bound;
}

void check_patience(uint64_t start, const char *condition)
{
	if (now() - start > FIXTURE_PATIENCE_SECONDS * SECOND)
		fail_msg("waited in vain for %s", condition);
}

struct setup impatient(struct setup setup)
{
	setup.timeout = 8;
	setup.retry_cnt = 0;
	return setup;
}

void introduce(struct pair pair)
{
	exchange(pair.a, pair.b, 0);
	exchange(pair.b, pair.a, 0);
}

void poll_until_told(struct side *side, void *unused)
{
	until(board->should_stop) {
		for (int i = 0; i < 100; i++)
			assert_no_completion(side);
		board->is_ready = true;
	}
}

static struct rlimit usual_limit;

void limit_descriptors(int spare)
{
	int limit = 0;

	while (fcntl(limit, F_GETFD) >= 0 || spare--)
		limit++;
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual_limit), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, usual_limit.rlim_max }),
			 0);
}

void unlimit_descriptors(void)
{
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual_limit), 0);
}
