/* Channels that have carried much, that have long been silent, and that are many. */
#include "link/harness.h"

#include <stdio.h>

#define PEERS 12
#define DEPTH 16
#define MESSAGE (1000 * 1000 + 1)

static void write_many(struct side *side, unsigned count)
{
	for (unsigned i = 0; i < count + DEPTH; i++) {
		if (i >= DEPTH)
			side_expect(side, 0, IBV_WC_SUCCESS);
		if (i < count)
			side_post(side, IBV_WR_RDMA_WRITE, SPAN(0, MESSAGE));
	}
}

static void positions_go_past_four_gib(void **state)
{
	struct pair pair = pair_open(&default_setup, true);

	write_many(pair.a, 4400);
	side_fill(pair.a, 0, MESSAGE, 1);
	write_many(pair.a, DEPTH);
	side_expect_pattern(pair.b, 0, MESSAGE, 1);
	pair_close(pair);
}

static void send_one(struct side *side, void *unused)
{
	side_post(side, IBV_WR_SEND, SPAN(0, 8));
	side_expect(side, 0, IBV_WC_SUCCESS);
}

/* No retry may help, so the QPs have no timeout. The pauses straddle those that silence takes. */
static void a_peer_is_heard_after_any_silence(void **state)
{
	struct pair pairs[PEERS];
	struct ibv_wc wc;

	for (int i = 0; i < PEERS; i++)
		pairs[i] = pair_open(SETUP(setup.timeout = 0), true);
	for (unsigned round = 0; round < 8 * PEERS; round++) {
		struct pair pair = pairs[round * 5 % PEERS];
		uint64_t end = now() + round % 7 * MILLISECOND;

		while (now() < end)
			assert_false(side_poll(pair.a, &wc));
		side_receive(pair.a, SPAN(0, 8));
		/* While we poll, and while we sleep. */
		side_start(pair.b, send_one, NULL, 0);
		if (round & 1)
			side_expect(pair.a, 0, IBV_WC_SUCCESS);
		side_finish(pair.b, NULL, 0);
		if (!(round & 1))
			side_expect(pair.a, 0, IBV_WC_SUCCESS);
	}
	for (int i = PEERS; i--;)
		pair_close(pairs[i]);
}

static size_t channel_kib(void)
{
	FILE *file = fopen("/proc/self/smaps", "re");
	bool is_channel = false;
	size_t kib = 0;
	char line[512];

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		is_channel |= strstr(line, "verbatim channel") != NULL;
		if (is_channel && !strncmp(line, "Rss:", 4)) {
			kib += strtoul(line + 4, NULL, 10);
			is_channel = false;
		}
	}
	fclose(file);
	return kib;
}

static void streams_to_many_peers_share_one_budget(void **state)
{
	struct pair pairs[PEERS];

	for (int i = 0; i < PEERS; i++)
		pairs[i] = pair_open(&default_setup, true);
	for (int i = 0; i < 2 * PEERS; i++) {
		struct pair pair = pairs[i % PEERS];

		side_fill(pair.a, 0, MESSAGE, i);
		write_many(pair.a, DEPTH);
		side_expect_pattern(pair.b, 0, MESSAGE, i);
	}
	assert_in_range(channel_kib(), 1024, 4096 + PEERS * 200);
	for (int i = PEERS; i--;)
		pair_close(pairs[i]);
}

/* With no retries and no timeout, an ACK that is lost or passes a READ's response is fatal. */
static void acks_to_many_qps_arrive_in_order_with_responses(void **state)
{
	struct pair pairs[20];
	uint8_t turns[300];
	uint64_t seed = 1;

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = pair_open(SETUP(setup.retry_cnt = 0, setup.timeout = 0), false);
	for (unsigned round = 0; round < 100; round++) {
		size_t count = 1 + draw(&seed, ARRAY_SIZE(turns));

		for (size_t i = 0; i < count; i++) {
			bool is_read = !draw(&seed, 2 + round % 20);

			turns[i] = draw(&seed, ARRAY_SIZE(pairs));
			side_post(pairs[turns[i]].a, is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				  i, SPAN(0, 8));
		}
		for (size_t i = 0; i < count; i++)
			side_expect(pairs[turns[i]].a, i, IBV_WC_SUCCESS);
	}
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		pair_close(pairs[i]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(positions_go_past_four_gib),
		link_test(a_peer_is_heard_after_any_silence),
		link_test(streams_to_many_peers_share_one_budget),
		link_test(acks_to_many_qps_arrive_in_order_with_responses),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
