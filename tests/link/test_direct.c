/* The direct path: a copier that has passed its checks, and then loses its right or its target. */
#include "link/harness.h"

#include <sys/wait.h>
#include <time.h>

#define LENGTH (64U << 10)
#define TRIALS 400
#define DWELL (20 * MICROSECOND)

/* Where nothing lies unless a test puts it there. */
#define FIXED_ADDRESS ((void *)0x50000000)
#define SQUAT "--squat"

enum revocation {
	BY_DEREGISTERING,
	BY_ERROR,
	BY_RESET,
	BY_DESTROYING,
	REVOCATIONS
};

static void revoke_by(struct side *target, enum revocation how)
{
	if (how == BY_DEREGISTERING) {
		assert_int_equal(ibv_dereg_mr(target->mr), 0);
		target->mr = NULL;
	} else if (how == BY_DESTROYING) {
		assert_int_equal(ibv_destroy_qp(target->qp), 0);
		target->qp = NULL;
	} else {
		side_set_state(target, how == BY_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
	}
	/* The end first: clearing from the start would follow behind a copy, and hide it. */
	((_Atomic uint8_t *)target->buffer)[LENGTH - 1] = 0;
	memset(target->buffer, 0, LENGTH - 1);
}

static bool is_blank(const uint8_t *bytes)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, LENGTH - 1);
}

/* Writes until one of the WRITEs has taken the direct path, and called @hook on its way. */
static void write_directly(struct side *side, void *hook)
{
	before_next_copy = *(void (**)(void))hook;
	memset(side->buffer, 0xff, LENGTH);
	until(!before_next_copy) {
		pause_for(100 * MICROSECOND);
		side_post(side, IBV_WR_RDMA_WRITE, SPAN(0, LENGTH));
		side_wait(side);
	}
}

static void start_copier(struct side *copier, void (*hook)(void))
{
	side_start(copier, write_directly, &hook, sizeof(hook));
}

/* The signal comes before the system call, in it or after it. */
static void signal_soon(int number)
{
	static timer_t timer;
	static bool has_timer;
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = number };
	uint64_t seed = board->count;
	struct itimerspec delay = { .it_value.tv_nsec = 1 + draw(&seed, 2 * DWELL) };

	if (!has_timer)
		assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
	has_timer = true;
	assert_int_equal(timer_settime(timer, 0, &delay, NULL), 0);
	spin_for(DWELL);
}

static void stop_soon(void)
{
	signal_soon(SIGSTOP);
}

static void die_soon(void)
{
	signal_soon(SIGKILL);
}

static void stop_now(void)
{
	raise(SIGSTOP);
}

static void say_ready(void)
{
	board->is_ready = true;
}

static void revoke_under_copier(bool is_stopped)
{
	struct setup setup = impatient(default_setup);
	struct side *copier = side_fork(&setup), *bystander = side_open(&setup);

	for (uint64_t trial = 0; trial < TRIALS; trial++) {
		struct side *target = side_open(&setup);

		board->count = trial;
		board->is_ready = false;
		side_set_state(copier, IBV_QPS_RESET);
		side_connect(target, copier);
		start_copier(copier, is_stopped ? stop_soon : say_ready);
		if (is_stopped)
			side_wait_until_stopped(copier);
		until(is_stopped || board->is_ready)
			;
		spin_for(trial * DWELL / TRIALS);
		revoke_by(target, trial % REVOCATIONS);
		side_continue(copier);
		side_finish(copier, NULL, 0);
		if (!is_blank(target->buffer))
			fail_msg("trial %ju wrote after the revocation", (uintmax_t)trial);
		side_close(target);
	}
	pair_close((struct pair){ bystander, copier });
}

static void a_stopped_copier_never_writes_after_a_revocation(void **state)
{
	revoke_under_copier(true);
}

static void a_running_copier_never_writes_after_a_revocation(void **state)
{
	revoke_under_copier(false);
}

static void stop_afterwards(void)
{
	after_next_copy = stop_now;
}

/* A target that has seen the last WRITE arrive is free to tear everything down. */
static void a_write_that_has_landed_succeeds_whatever_the_target_does_next(void **state)
{
	for (enum revocation how = 0; how < REVOCATIONS; how++) {
		struct pair pair = pair_open(SETUP(setup = impatient(setup)), true);

		start_copier(pair.b, stop_afterwards);
		side_wait_until_stopped(pair.b);
		revoke_by(pair.a, how);
		side_continue(pair.b);
		side_finish(pair.b, NULL, 0);
		assert_int_equal(side_state(pair.b), IBV_QPS_RTS);
		pair_close(pair);
	}
}

static void a_copier_that_dies_blocks_no_revocation(void **state)
{
	for (uint64_t trial = 0; trial < 40; trial++) {
		struct pair pair = pair_open(SETUP(setup = impatient(setup)), true);

		board->count = trial;
		start_copier(pair.b, die_soon);
		/* It stays a zombie for now. */
		assert_int_equal(waitid(P_PID, pair.b->pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT),
				 0);
		revoke_by(pair.a, trial % REVOCATIONS);
		side_kill(pair.b);
		assert_true(is_blank(pair.a->buffer));
		pair_close(pair);
	}
}

/* Without a descriptor, the target cannot look in /proc to see that the copier is stopped. */
static void a_target_without_descriptors_does_not_wait_for_a_stopped_copier(void **state)
{
	struct pair pair = pair_open(SETUP(setup = impatient(setup)), true);

	introduce(pair);
	start_copier(pair.b, stop_now);
	side_wait_until_stopped(pair.b);
	limit_descriptors(0);
	revoke_by(pair.a, BY_DEREGISTERING);
	unlimit_descriptors();
	side_continue(pair.b);
	side_finish(pair.b, NULL, 0);
	assert_true(is_blank(pair.a->buffer));
	pair_close(pair);
}

static void hold_until_told(void)
{
	board->is_ready = true;
	wait_until(board->should_stop);
}

static void write_once(struct side *side, void *unused)
{
	before_next_copy = hold_until_told;
	memset(side->buffer, 0xff, LENGTH);
	side_post(side, IBV_WR_RDMA_WRITE, SPAN(0, LENGTH));
	board->is_ready = true;
}

/* The copier knows the target's keys, but the target has yet to accept the copier's connection. */
static void nobody_copies_to_a_target_that_could_not_revoke_it(void **state)
{
	struct side *copier = side_fork(&default_setup), *target = side_open(&default_setup);

	side_connect_to(target, &copier->self);
	pause_for(50 * MILLISECOND);
	limit_descriptors(0);
	side_connect_to(copier, &target->self);
	side_start(copier, write_once, NULL, 0);
	wait_until(board->is_ready);
	revoke_by(target, BY_DEREGISTERING);
	board->should_stop = true;
	side_finish(copier, NULL, 0);
	unlimit_descriptors();
	assert_true(is_blank(target->buffer));
	side_expect(copier, 0, IBV_WC_REM_ACCESS_ERR);
	pair_close((struct pair){ target, copier });
}

static void *map_fixed(void)
{
	return mmap(FIXED_ADDRESS, LENGTH, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

/* The program that the target turns into. It has memory where the region was. */
static int squat(void)
{
	return map_fixed() != FIXED_ADDRESS || raise(SIGSTOP) || !is_blank(FIXED_ADDRESS);
}

static void register_fixed(struct side *side, void *unused)
{
	struct ibv_mr *mr = ibv_reg_mr(side->pd, map_fixed(), LENGTH, ACCESS_ALL);

	assert_non_null(mr);
	side->self.address = (uintptr_t)mr->addr;
	side->self.rkey = mr->rkey;
}

static void become_squatter(struct side *side, void *unused)
{
	execl("/proc/self/exe", "squatter", SQUAT, NULL);
}

static void a_target_that_has_become_another_program_is_not_written_to(void **state)
{
	struct setup setup = impatient(default_setup);
	struct side *copier = side_fork(&setup), *target = side_fork(&setup);
	int status;

	side_run(target, register_fixed, NULL, 0);
	side_connect(copier, target);
	start_copier(copier, stop_now);
	side_wait_until_stopped(copier);
	side_start(target, become_squatter, NULL, 0);
	side_wait_until_stopped(target);
	side_continue(copier);
	side_finish(copier, NULL, 0);
	assert_int_equal(side_state(copier), IBV_QPS_ERR);
	side_continue(target);
	assert_int_equal(waitpid(target->pid, &status, 0), target->pid);
	assert_int_equal(status, 0);
	side_close(copier);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_stopped_copier_never_writes_after_a_revocation),
		link_test(a_running_copier_never_writes_after_a_revocation),
		link_test(a_write_that_has_landed_succeeds_whatever_the_target_does_next),
		link_test(a_copier_that_dies_blocks_no_revocation),
		link_test(a_target_that_has_become_another_program_is_not_written_to),
		link_test(nobody_copies_to_a_target_that_could_not_revoke_it),
		link_test(a_target_without_descriptors_does_not_wait_for_a_stopped_copier),
	};

	if (argc > 1 && !strcmp(argv[1], SQUAT))
		return squat();
	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
