/* A process that is stopped is only slow. These connections would not survive a single retry. */
#include "link/traffic.h"

#include <sys/syscall.h>
#include <time.h>

#define FAR_TOO_LONG (30 * MILLISECOND)
#define HUGE (16U << 20)

static void a_peer_may_be_stopped_before_it_has_heard_of_us(void **state)
{
	struct setup setup = impatient(default_setup);
	struct side *b = side_fork(&setup), *a = side_open(&setup);

	side_connect_to(b, &a->self);
	side_receive(b, .wr_id = 1, SPAN(0, 8));
	side_stop(b);
	side_connect_to(a, &b->self);
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 8));
	pause_for(FAR_TOO_LONG);
	assert_no_completion(a);
	side_continue(b);
	side_expect(a, 2, IBV_WC_SUCCESS);
	side_expect(b, 1, IBV_WC_SUCCESS);
	pair_close((struct pair){ a, b });
}

static void a_peer_may_be_stopped_with_its_channel_full(void **state)
{
	struct pair pair = pair_open(SETUP(setup = impatient(setup), setup.buffer_size = HUGE,
					   setup.cap.max_send_wr = setup.cap.max_recv_wr = 2048),
				     true);
	const uint32_t count = 2000, lengths[] = { 8, HUGE / count };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i];

		side_fill(pair.a, 0, count * length, i);
		for (uint32_t n = 0; n < count; n++)
			side_receive(pair.b, .wr_id = n, SPAN(n * length, length));
		side_stop(pair.b);
		for (uint32_t n = 0; n < count; n++)
			side_post(pair.a, IBV_WR_SEND, n, SPAN(n * length, length));
		pause_for(FAR_TOO_LONG);
		assert_no_completion(pair.a);
		side_continue(pair.b);
		for (uint32_t n = 0; n < count; n++) {
			side_expect(pair.a, n, IBV_WC_SUCCESS);
			side_expect(pair.b, n, IBV_WC_SUCCESS);
		}
		side_expect_pattern(pair.b, 0, count * length, i);
	}
	pair_close(pair);
}

/* While the reader is stopped, the target can send no more than a channel holds. */
static void both_ends_may_be_stopped_in_a_large_read(void **state)
{
	const struct setup *large = SETUP(setup = impatient(setup), setup.buffer_size = HUGE);
	struct pair pair = { side_fork(large), side_fork(large) };

	side_connect(pair.a, pair.b);
	side_fill(pair.b, 0, HUGE, 1);
	side_stop(pair.b);
	side_post(pair.a, IBV_WR_RDMA_READ, 1, SPAN(0, HUGE));
	for (int turn = 0; turn < 3; turn++) {
		side_stop(pair.a);
		side_continue(pair.b);
		pause_for(FAR_TOO_LONG);
		side_stop(pair.b);
		side_continue(pair.a);
		pause_for(FAR_TOO_LONG);
	}
	side_continue(pair.b);
	side_expect(pair.a, 1, IBV_WC_SUCCESS);
	side_expect_pattern(pair.a, 0, HUGE, 1);
	pair_close(pair);
}

static void either_end_may_be_stopped_at_any_point(void **state)
{
	struct setup setup = traffic_setup();
	uint64_t seed = 0;

	/* 8 us, so that timers fire all the time. */
	setup.timeout = 1;

	struct side *sides[] = { side_fork(&setup), side_fork(&setup) };

	side_connect(sides[0], sides[1]);
	for (int i = 0; i < 2; i++)
		side_run(sides[i], traffic_prepare, NULL, 0);
	for (uint64_t i = 0; i < 2; i++)
		side_start(sides[i], traffic_until_told, &(uint64_t){ i << 24 }, sizeof(uint64_t));
	for (int trial = 0; trial < 100; trial++) {
		const struct side *victim = sides[draw(&seed, 2)];
		uint64_t count = board->count;

		wait_until(board->count > count);
		pause_for(draw(&seed, 500) * MICROSECOND);
		side_stop(victim);
		pause_for(draw(&seed, 3000) * MICROSECOND);
		side_continue(victim);
	}
	board->should_stop = true;
	for (int i = 0; i < 2; i++)
		side_finish(sides[i], NULL, 0);
	for (int i = 0; i < 2; i++)
		side_close(sides[i]);
}

static _Atomic bool *engines_dawdle;

/* As if the device's own thread lost its core whenever it looks at the clock. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *time)
{
	static _Thread_local uint64_t seed;

	if (engines_dawdle && *engines_dawdle && gettid() != getpid())
		pause_for(draw(&seed, 4) * draw(&seed, 200) * MICROSECOND);
	return (int)syscall(SYS_clock_gettime, clock, time);
}

/* Setting one QP's timer again takes so long that the other's answer may come in the meantime. */
static void an_answer_that_comes_while_timers_fire_is_in_time(void **state)
{
	engines_dawdle = &board->is_ready;

	const struct setup *hasty = SETUP(setup.timeout = 1, setup.retry_cnt = 0);
	struct pair pairs[] = { pair_open(hasty, true), pair_open(hasty, true) };
	const struct pair *silent = &pairs[0], *reading = &pairs[1];
	uint64_t seed = 0;

	side_stop(silent->b);
	side_post(silent->a, IBV_WR_ATOMIC_FETCH_AND_ADD, SPAN(0, 8));
	*engines_dawdle = true;
	for (int trial = 0; trial < 200; trial++) {
		side_post(reading->a, IBV_WR_RDMA_READ, SPAN(0, 1 + draw(&seed, 1 << 20)));
		side_expect(reading->a, 0, IBV_WC_SUCCESS);
	}
	*engines_dawdle = false;
	side_continue(silent->b);
	side_expect(silent->a, 0, IBV_WC_SUCCESS);
	pair_close(*silent);
	pair_close(*reading);
}

static void a_stopped_receiver_does_not_hold_up_datagrams_to_others(void **state)
{
	const struct setup *datagrams = SETUP(setup.type = IBV_QPT_UD);
	struct side *stopped = side_fork(datagrams), *other = side_fork(datagrams);
	struct side *sender = side_open(datagrams);

	side_connect(sender, stopped);
	side_connect_to(other, &sender->self);
	side_stop(stopped);
	for (uint64_t n = 0; n < 3000; n++) {
		side_post(sender, IBV_WR_SEND, n, SPAN(0, 1024));
		side_expect(sender, n, IBV_WC_SUCCESS);
	}
	sender->peer = other->self;
	exchange(sender, other, 1024);
	side_continue(stopped);
	side_close(sender);
	side_close(stopped);
	side_close(other);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_peer_may_be_stopped_before_it_has_heard_of_us),
		link_test(a_peer_may_be_stopped_with_its_channel_full),
		link_test(both_ends_may_be_stopped_in_a_large_read),
		link_test(either_end_may_be_stopped_at_any_point),
		link_test(an_answer_that_comes_while_timers_fire_is_in_time),
		link_test(a_stopped_receiver_does_not_hold_up_datagrams_to_others),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
