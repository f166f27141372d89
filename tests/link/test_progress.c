/* Work gets done whatever the target's program is doing, and nothing runs when there is none. */
#include "link/traffic.h"

#include <sched.h>
#include <sys/resource.h>
#include <time.h>

#define LENGTH 300001
#define POLLERS 6
#define ROUNDS 100

static void access_in_every_way(struct side *side, uint64_t round)
{
	uint64_t *result = (uint64_t *)(side->buffer + side->setup.buffer_size) - 1;
	size_t word = (uint8_t *)result - side->buffer;

	side_fill(side, 0, LENGTH, round);
	side_post(side, IBV_WR_RDMA_WRITE, 1, SPAN(0, LENGTH), .remote_offset = 64);
	side_expect(side, 1, IBV_WC_SUCCESS);
	side_post(side, IBV_WR_RDMA_READ, 2, SPAN(LENGTH, LENGTH), .remote_offset = 64);
	side_expect(side, 2, IBV_WC_SUCCESS);
	side_expect_pattern(side, LENGTH, LENGTH, round);
	side_post(side, IBV_WR_ATOMIC_FETCH_AND_ADD, 3, SPAN(word, 8), .compare_add = 1);
	side_expect(side, 3, IBV_WC_SUCCESS);
	assert_int_equal(*result, round);
}

static void a_sleeping_target_is_served(void **state)
{
	struct pair pair = pair_open(&default_setup, true);

	for (uint64_t round = 0; round < 20; round++)
		access_in_every_way(pair.a, round);
	side_expect_pattern(pair.b, 64, LENGTH, 19);
	if (is_confined())
		assert_int_equal(board->direct_copies, 0);
	pair_close(pair);
}

static void spin_on_counter(struct side *side, void *target)
{
	board->is_ready = true;
	until(*(_Atomic uint64_t *)side->buffer == *(uint64_t *)target)
		;
}

static void a_target_that_spins_on_memory_is_served(void **state)
{
	struct pair pair = pair_open(&default_setup, true);
	uint64_t rounds = 20;

	side_start(pair.b, spin_on_counter, &rounds, sizeof(rounds));
	wait_until(board->is_ready);
	for (uint64_t round = 0; round < rounds; round++)
		access_in_every_way(pair.a, round);
	side_finish(pair.b, NULL, 0);
	pair_close(pair);
}

/* With no timeout, nothing that is stranded gets a second chance. */
static void a_target_that_stops_polling_is_served(void **state)
{
	struct pair pair = pair_open(SETUP(setup.timeout = 0), true);
	uint64_t seed = 0;

	for (uint64_t round = 0; round < 40; round++) {
		board->is_ready = board->should_stop = false;
		side_start(pair.b, poll_until_told, NULL, 0);
		wait_until(board->is_ready);
		board->should_stop = true;
		spin_for(draw(&seed, 2) * draw(&seed, 2500) * MICROSECOND);
		access_in_every_way(pair.a, round);
		side_finish(pair.b, NULL, 0);
	}
	pair_close(pair);
}

struct usage {
	long switches;
	int64_t nanoseconds;
};

static int64_t cpu_time(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (int64_t)(time.tv_sec * SECOND) + time.tv_nsec;
}

static struct usage usage_of_other_threads(void)
{
	struct rusage all, mine;

	getrusage(RUSAGE_SELF, &all);
	getrusage(RUSAGE_THREAD, &mine);
	return (struct usage){
		all.ru_nvcsw + all.ru_nivcsw - mine.ru_nvcsw - mine.ru_nivcsw,
		cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_time(CLOCK_THREAD_CPUTIME_ID),
	};
}

static bool other_threads_rest(void)
{
	struct usage before = usage_of_other_threads();

	pause_for(250 * MILLISECOND);

	struct usage after = usage_of_other_threads();

	/* The two clocks are not read at one instant. */
	return after.switches == before.switches &&
	       after.nanoseconds - before.nanoseconds < (int64_t)(100 * MICROSECOND);
}

static void expect_rest(struct side *side, void *unused)
{
	wait_until(other_threads_rest());
}

static void an_idle_device_uses_no_cpu(void **state)
{
	struct pair pair = traffic_pair();
	struct traffic traffic = { pair.a };

	for (int i = 0; i < 50; i++)
		assert_int_equal(traffic_step(&traffic), IBV_WC_SUCCESS);
	traffic_drain(&traffic, IBV_WC_SUCCESS);
	introduce(pair);
	side_start(pair.b, expect_rest, NULL, 0);
	expect_rest(pair.a, NULL);
	side_finish(pair.b, NULL, 0);
	pair_close(pair);
}

static void converse(struct side *side, void *unused)
{
	for (uint64_t round = 0; round < ROUNDS; round++) {
		uint64_t *words = (uint64_t *)side->buffer;

		words[0] = round;
		side_receive(side, SPAN(8, 8));
		side_post(side, IBV_WR_SEND, SPAN(0, 8));
		side_expect(side, 0, IBV_WC_SUCCESS);
		side_expect(side, 0, IBV_WC_SUCCESS);
		assert_int_equal(words[1], round);
	}
}

static void crowd(int cores)
{
	struct side *sides[POLLERS];
	cpu_set_t allowed, few;

	assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
	few = allowed;
	for (int cpu = 0; CPU_COUNT(&few) > cores; cpu++)
		CPU_CLR(cpu, &few);
	assert_int_equal(sched_setaffinity(0, sizeof(few), &few), 0);
	for (int i = 0; i < POLLERS; i++)
		sides[i] = side_fork(SETUP(setup = impatient(setup), setup.min_rnr_timer = 1));
	assert_int_equal(sched_setaffinity(0, sizeof(allowed), &allowed), 0);

	for (int i = 0; i < POLLERS; i += 2)
		side_connect(sides[i], sides[i + 1]);
	for (int i = 0; i < POLLERS; i++)
		side_start(sides[i], converse, NULL, 0);
	for (int i = 0; i < POLLERS; i++)
		side_finish(sides[i], NULL, 0);
	for (int i = 0; i < POLLERS; i++)
		side_close(sides[i]);
}

static void more_pollers_than_cores_make_progress(void **state)
{
	crowd(2);
	crowd(1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_sleeping_target_is_served),
		link_test(a_target_that_spins_on_memory_is_served),
		link_test(a_target_that_stops_polling_is_served),
		link_test(an_idle_device_uses_no_cpu),
		link_test(more_pollers_than_cores_make_progress),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
