/*
 * Two processes of one host, with stock socket buffers, that reach each other by UDP and lose
 * datagrams. With the argument "replay", link replay is on, and has to hide that from the
 * transport.
 */
#include "stranger.h"
#include "verbs/fixture.h"

#include <string.h>

#define ROUNDS 12
#define LENGTH 300001
#define SMALL_MESSAGES 48

static const struct netns here;
static bool has_replay;

static void exchange(struct pair pair, int round)
{
	side_fill(pair.a, 0, LENGTH, round);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, LENGTH));
	side_post(pair.a, IBV_WR_RDMA_READ, 2, SPAN(LENGTH, LENGTH));
	side_post(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 3, SPAN(1 << 19 | 1 << 18, 8),
		  .remote_offset = 1 << 19, .compare_add = 1);
	for (int id = 1; id <= 3; id++)
		side_expect(pair.a, id, IBV_WC_SUCCESS);
	side_expect_pattern(pair.b, 0, LENGTH, round);
	side_expect_pattern(pair.a, LENGTH, LENGTH, round);
	assert_int_equal(*(const uint64_t *)side_get(pair.a, 1 << 19 | 1 << 18, 8), round);

	for (int i = 0; i < SMALL_MESSAGES; i++)
		side_receive(pair.a, .wr_id = i, SPAN(0, SMALL_MESSAGES));
	for (int i = 0; i < SMALL_MESSAGES; i++)
		side_post(pair.b, IBV_WR_SEND, i, SPAN(0, i));
	for (int i = 0; i < SMALL_MESSAGES; i++) {
		assert_int_equal(side_expect(pair.a, i, IBV_WC_SUCCESS).byte_len, i);
		side_expect(pair.b, i, IBV_WC_SUCCESS);
	}
}

static uint64_t signs_of_loss(void)
{
	return counter("out_of_sequence") + counter("packet_seq_err") +
	       counter("implied_nak_seq_err");
}

static void survive_loss(const char *address, enum ibv_mtu mtu)
{
	struct setup setup = default_setup;

	setup.gid_index = gid_index_of(address);
	setup.mtu = mtu;

	struct pair pair = pair_open(&setup, true);

	exchange(pair, 0);

	uint64_t signs = signs_of_loss(), replays = counter("link_replays");

	assert_true(netns_filter(&here, "numgen random mod 10 == 0 drop"));
	for (int round = 1; round < ROUNDS; round++)
		exchange(pair, round);
	assert_true(netns_filter(&here, ""));
	signs = signs_of_loss() - signs;
	replays = counter("link_replays") - replays;
	print_message("the transport saw %lu gaps, and %lu frames were sent again\n", signs,
		      replays);
	/* On a busy machine a process may stand still for so long that replay gives up on it. */
	if (has_replay)
		assert_true(replays > ROUNDS && signs < 3);
	else
		assert_true(signs > 3 && !replays);
	pair_close(pair);
}

static void every_byte_arrives_by_ipv4(void **state)
{
	survive_loss(NEAR_IPV4, IBV_MTU_1024);
}

static void every_byte_arrives_by_ipv6(void **state)
{
	survive_loss(NEAR_IPV6, IBV_MTU_4096);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_byte_arrives_by_ipv4),
		cmocka_unit_test(every_byte_arrives_by_ipv6),
	};

	has_replay = argc > 1 && !strcmp(argv[1], "replay");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
