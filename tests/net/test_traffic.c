/* How traffic fares across a partition, under congestion, and beside other traffic. */
#include "net/hosts.h"

#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define BULK (64 << 10)
#define DEPTH 32
#define DEEP 256 /* far more than the largest window takes */
#define SENDERS 8
#define LOOK (200 * MILLISECOND)

/* A starved process must not be taken for a dead one. */
#define BULK_SETUP SETUP(setup.mtu = IBV_MTU_4096; setup.timeout = 18; setup.cap.max_send_wr = DEEP)

static void a_partition_gives_status_12_within_the_retry_budget(void **state)
{
	struct pair pair = pair_with(2, SETUP(setup.timeout = 15; setup.retry_cnt = 3));
	uint64_t budget = (3 + 1) * (UINT64_C(4096) << 15), start;

	exchange(pair.a, pair.b, BULK);
	shell("impair partition");
	start = now();
	side_post(pair.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, BULK));
	side_expect(pair.a, 1, IBV_WC_RETRY_EXC_ERR);
	/* The specification lets each timeout take four times as long as it says. */
	assert_in_range(now() - start, budget, 4 * budget);
	shell("impair none");
	pair_close(pair);
}

/* Asleep, so that the processors go to those who have work. */
static void await_success(struct side *side)
{
	struct ibv_wc wc;
	struct ibv_cq *cq;
	void *context;

	while (!side_poll(side, &wc)) {
		assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
		if (side_poll(side, &wc))
			break;
		assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

static void post_bulk(struct side *side, unsigned count)
{
	while (count--)
		side_post(side, IBV_WR_RDMA_WRITE, 0, SPAN(0, BULK));
}

/* Posts one more for each of a few that have completed, so that the queue stays nearly full. */
static unsigned refill(struct side *side)
{
	unsigned count = 0;
	struct ibv_wc wc;

	for (; count < DEPTH && side_poll(side, &wc); count++)
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	post_bulk(side, count);
	return count;
}

static void drain(struct side *side, unsigned count)
{
	while (count--)
		await_success(side);
}

struct stream {
	uint64_t from, until, messages; /* only those in between count */
};

/* It naps, so that streams on one processor run side by side and not a time slice each. */
static void run_stream(struct side *side, void *argument)
{
	struct stream *stream = argument;

	post_bulk(side, 4);
	while (now() < stream->until) {
		struct ibv_wc wc;

		if (!side_poll(side, &wc)) {
			usleep(1);
			continue;
		}
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		stream->messages += now() >= stream->from;
		post_bulk(side, 1);
	}
	drain(side, 4);
}

/* With all its threads. */
static void pin(pid_t process, const cpu_set_t *cpus)
{
	char pattern[32];
	glob_t threads;

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*", process);
	assert_int_equal(glob(pattern, 0, NULL, &threads), 0);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		pid_t thread = (pid_t)strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10);

		assert_int_equal(sched_setaffinity(thread, sizeof(*cpus), cpus), 0);
	}
	globfree(&threads);
}

/*
 * Hosts share no processor. A sender on the receiver's would only ever run while the receiver
 * cannot, and its rate would be a measure of the kernel's scheduler.
 */
static void keep_apart(const struct pair pairs[SENDERS], cpu_set_t allowed)
{
	int own = sched_getcpu();
	cpu_set_t one = { 0 };

	CPU_SET(own, &one);
	pin(getpid(), &one);
	if (CPU_COUNT(&allowed) > 1)
		CPU_CLR(own, &allowed);
	for (unsigned i = 0; i < SENDERS; i++)
		pin(pairs[i].b->pid, &allowed);
}

/* Adds each sender's messages to its count, and returns their sum. */
static uint64_t stream_together(const struct pair pairs[SENDERS], uint64_t counts[SENDERS])
{
	struct stream stream = { .from = now() + LOOK };
	uint64_t sum = 0;

	stream.until = stream.from + 2 * SECOND;
	for (unsigned i = 0; i < SENDERS; i++)
		side_start(pairs[i].b, run_stream, &stream, sizeof(stream));
	for (unsigned i = 0; i < SENDERS; i++) {
		side_finish(pairs[i].b, &stream, sizeof(stream));
		counts[i] += stream.messages;
		sum += stream.messages;
	}
	return sum;
}

static void eight_senders_share_one_receiver(void **state)
{
	struct pair pairs[SENDERS];
	uint64_t counts[SENDERS] = { 0 }, total = 0, least = UINT64_MAX;
	cpu_set_t allowed;

	for (unsigned i = 0; i < SENDERS; i++) {
		pairs[i] = pair_with(2 + i, BULK_SETUP);
		side_fill(pairs[i].b, 0, BULK, i);
	}
	assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
	keep_apart(pairs, allowed);
	/* On a busy machine it takes longer to send enough for chance to even out. */
	for (unsigned round = 0; round < 8 && total < 16000; round++)
		total += stream_together(pairs, counts);
	for (unsigned i = 0; i < SENDERS; i++) {
		side_expect_pattern(pairs[i].a, 0, BULK, i);
		least = MIN(least, counts[i]);
	}
	pin(getpid(), &allowed);
	print_message("messages: %ju for the slowest, %ju on average\n", (uintmax_t)least,
		      (uintmax_t)total / SENDERS);
	assert_true(least && 2 * least * SENDERS >= total);
	for (unsigned i = 0; i < SENDERS; i++)
		pair_close(pairs[i]);
}

/* In MB/s. */
static uint64_t measure_rate(struct side *side)
{
	uint64_t start = now();
	struct stream stream = { start, start + LOOK };

	run_stream(side, &stream);
	return (stream.messages + 4) * BULK * MICROSECOND / (now() - start);
}

static bool rate_falls_and_recovers(struct side *side)
{
	uint64_t before = measure_rate(side), marked = before, after = 0;

	shell("impair ecn");
	for (unsigned look = 0; look < 3 && marked > before / 4; look++)
		marked = measure_rate(side);
	shell("impair none");
	for (unsigned look = 0; look < 5 && after < before * 2 / 3; look++)
		after = measure_rate(side);
	print_message("MB/s: %ju before, %ju with marks, %ju after\n", (uintmax_t)before,
		      (uintmax_t)marked, (uintmax_t)after);
	return marked < before / 4 && after >= before * 2 / 3;
}

static bool is_in_first_user_namespace(void)
{
	char map[64] = "";
	int fd = open("/proc/self/uid_map", O_RDONLY);

	assert_true(read(fd, map, sizeof(map) - 1) > 0);
	close(fd);
	return strstr(map, " 4294967295");
}

static void the_rate_falls_under_ecn_marks_and_recovers(void **state)
{
	uint64_t deadline = now() + 60 * SECOND;
	struct pair pair;

	if (!is_in_first_user_namespace()) {
		print_message("SKIPPED: only root may have nftables mark packets.\n");
		skip();
	}
	pair = pair_with(2, BULK_SETUP);
	/* Other work on the machine can spoil a comparison, and then it is made afresh. */
	while (!rate_falls_and_recovers(pair.a))
		assert_true(now() < deadline);
	assert_true(port_counter(pair.b, "np_ecn_marked_roce_packets"));
	assert_true(port_counter(pair.a, "rp_cnp_handled"));
	pair_close(pair);
}

/* Gives @side's process a second side, so that both pairs have the same two processes. */
static void open_second(struct side *side, void *argument)
{
	struct endpoint *endpoint = argument;
	struct side *second = side_open(&side->setup);

	side_connect_to(second, endpoint);
	*endpoint = second->self;
}

static struct side *open_beside(struct pair pair)
{
	struct side *side = side_open(&pair.a->setup);
	struct endpoint endpoint = side->self;

	side_run(pair.b, open_second, &endpoint, sizeof(endpoint));
	side_connect_to(side, &endpoint);
	return side;
}

static int compare_numbers(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

#define ROUNDS 201

static uint64_t median(uint64_t values[ROUNDS])
{
	qsort(values, ROUNDS, sizeof(*values), compare_numbers);
	return values[ROUNDS / 2];
}

/* The median time of a small WRITE, and of the messages that @bulk, if any, completes meanwhile. */
static uint64_t measure_latency(struct side *small, struct side *bulk, uint64_t *overtakers)
{
	uint64_t times[ROUNDS], counts[ROUNDS] = { 0 };
	struct ibv_wc wc;

	for (unsigned i = 0; i < ROUNDS; i++) {
		uint64_t start = now();

		side_post(small, IBV_WR_RDMA_WRITE, i, SPAN(0, 8));
		/* In turns: bulk that keeps completing must not hide the small one's completion. */
		while (!side_poll(small, &wc)) {
			if (!bulk || !side_poll(bulk, &wc))
				continue;
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
			post_bulk(bulk, 1);
			counts[i]++;
		}
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		times[i] = now() - start;
	}
	*overtakers = median(counts);
	return median(times);
}

static void a_small_qp_does_not_wait_for_the_queue_of_a_bulk_one(void **state)
{
	struct pair pair = pair_with(2, BULK_SETUP);
	struct side *small = open_beside(pair);
	uint64_t overtakers, alone = measure_latency(small, NULL, &overtakers), beside;

	post_bulk(pair.a, DEPTH);
	beside = measure_latency(small, pair.a, &overtakers);
	drain(pair.a, DEPTH);
	print_message("round trip: %.1f us alone, %.1f us beside bulk, which completes %ju of %d\n",
		      (double)alone / MICROSECOND, (double)beside / MICROSECOND,
		      (uintmax_t)overtakers, DEPTH);
	assert_true(overtakers < DEPTH / 4);
	side_close(small);
	pair_close(pair);
}

/* Under tx-policy=weighted and qp-weights=3:1. A queue that ran dry would lose its share. */
static void weights_of_3_to_1_measure_3_to_1(void **state)
{
	struct pair pair = pair_with(2, BULK_SETUP);
	struct side *heavy = pair.a, *light = open_beside(pair);
	unsigned heavy_count = 0, light_count = 0;

	post_bulk(heavy, DEEP);
	post_bulk(light, DEEP);
	while (heavy_count + light_count < 8000) {
		heavy_count += refill(heavy);
		light_count += refill(light);
	}
	drain(heavy, DEEP);
	drain(light, DEEP);
	print_message("messages: %u and %u\n", heavy_count, light_count);
	assert_in_range(100 * heavy_count, 270 * light_count, 330 * light_count);
	side_close(light);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_partition_gives_status_12_within_the_retry_budget),
		cmocka_unit_test(eight_senders_share_one_receiver),
		cmocka_unit_test(a_small_qp_does_not_wait_for_the_queue_of_a_bulk_one),
		cmocka_unit_test(the_rate_falls_under_ecn_marks_and_recovers),
	};
	const struct CMUnitTest weighted[] = { cmocka_unit_test(weights_of_3_to_1_measure_3_to_1) };

	if (argv[1] && !strcmp(argv[1], "weighted"))
		return cmocka_run_group_tests(weighted, NULL, NULL);
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
