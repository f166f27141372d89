/* What a program that watches its memory may count on. */
#include "link/harness.h"

#include <sched.h>

#define ADDERS 3
#define ADDITIONS 3200
#define BATCH 32

/* Into the same bytes, so the order shows in which of the two is left. */
static void a_write_or_read_never_overtakes_a_send(void **state)
{
	struct pair pair = pair_open(SETUP(setup.min_rnr_timer = 1), true);
	const uint32_t length = 4096;

	introduce(pair);
	for (uint64_t round = 0; round < 20; round++) {
		bool is_write = round & 1, lacks_receive = round & 2;

		side_fill(pair.a, 0, length, 2 * round);
		side_fill(pair.a, length, length, 2 * round + 1);
		if (!lacks_receive) {
			side_receive(pair.b, .wr_id = 1, SPAN(0, length));
			side_stop(pair.b);
		}
		side_post(pair.a, IBV_WR_SEND, 2, SPAN(0, length));
		side_post(pair.a, is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 3,
			  SPAN(length, length));
		pause_for(MILLISECOND);
		assert_no_completion(pair.a);
		if (lacks_receive)
			side_receive(pair.b, .wr_id = 1, SPAN(0, length));
		side_continue(pair.b);
		side_expect(pair.a, 2, IBV_WC_SUCCESS);
		side_expect(pair.a, 3, IBV_WC_SUCCESS);
		side_expect(pair.b, 1, IBV_WC_SUCCESS);
		side_expect_pattern(pair.b, 0, length, 2 * round + is_write);
		side_expect_pattern(pair.a, length, length, 2 * round + is_write);
	}
	pair_close(pair);
}

static void add_remotely(struct side *side, void *unused)
{
	for (int done = 0; done < ADDITIONS; done += BATCH) {
		for (int i = 0; i < BATCH; i++)
			side_post(side, IBV_WR_ATOMIC_FETCH_AND_ADD, SPAN(0, 8), .compare_add = 1);
		for (int i = 0; i < BATCH; i++)
			side_expect(side, 0, IBV_WC_SUCCESS);
	}
	board->count++;
}

static void atomics_lose_no_update_to_each_other_or_to_the_cpu(void **state)
{
	struct pair pairs[ADDERS];
	uint64_t own_additions = 0;
	_Atomic uint64_t *counter = (void *)map_pages(1, PROT_READ | PROT_WRITE);
	struct ibv_mr *regions[ADDERS];

	for (int i = 0; i < ADDERS; i++) {
		pairs[i] = pair_open(&default_setup, true);
		regions[i] = ibv_reg_mr(pairs[i].a->pd, (void *)counter, 8, ACCESS_ALL);
		assert_non_null(regions[i]);
		pairs[i].b->peer.address = (uintptr_t)counter;
		pairs[i].b->peer.rkey = regions[i]->rkey;
	}
	for (int i = 0; i < ADDERS; i++)
		side_start(pairs[i].b, add_remotely, NULL, 0);
	until(board->count == ADDERS) {
		for (int i = 0; i < 1000; i++, own_additions++)
			++*counter;
	}
	assert_int_equal(*counter, own_additions + (uint64_t)ADDERS * ADDITIONS);
	for (int i = 0; i < ADDERS; i++) {
		side_finish(pairs[i].b, NULL, 0);
		assert_int_equal(ibv_dereg_mr(regions[i]), 0);
		pair_close(pairs[i]);
	}
}

#define MESSAGES 240
#define MESSAGE_END (1U << 17)

/* All its bytes are the same, and differ from those of the one before. */
static uint64_t word_of(uint64_t message)
{
	return (message % 255 + 1) * UINT64_C(0x0101010101010101);
}

static uint32_t length_of(uint64_t message)
{
	static const uint32_t lengths[] = { 8, 24, 72, 1000, 4099, 40000, 100001 };

	return lengths[message % ARRAY_SIZE(lengths)];
}

static void watch_last_word(struct side *side, void *unused)
{
	const uint8_t *end = side->buffer + MESSAGE_END;
	const _Atomic uint64_t *last = (const _Atomic uint64_t *)end - 1;

	for (uint64_t message = 0, seen = 0; message < MESSAGES; message++) {
		uint64_t word, looks = 0;

		until((word = *last) != seen) {
			if (++looks % 4096 == 0)
				sched_yield();
		}
		assert_int_equal(word, word_of(message));
		for (const uint8_t *byte = end - 1; byte >= end - length_of(message); byte--) {
			if (*byte != (uint8_t)word)
				fail_msg("the last word came before byte %td", byte - end);
		}
		seen = word;
		board->count++;
	}
}

static void the_last_word_lands_last_and_whole(void **state)
{
	struct pair pair = pair_open(&default_setup, true);

	introduce(pair);
	side_start(pair.b, watch_last_word, NULL, 0);
	for (uint64_t message = 0; message < MESSAGES; message++) {
		uint32_t length = length_of(message);

		memset(pair.a->buffer, (uint8_t)word_of(message), length);
		side_post(pair.a, IBV_WR_RDMA_WRITE, message, SPAN(0, length),
			  .remote_offset = MESSAGE_END - length);
		side_expect(pair.a, message, IBV_WC_SUCCESS);
		wait_until(board->count > message);
	}
	side_finish(pair.b, NULL, 0);
	assert_int_equal(board->direct_copies > 0, !is_confined());
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_write_or_read_never_overtakes_a_send),
		link_test(atomics_lose_no_update_to_each_other_or_to_the_cpu),
		link_test(the_last_word_lands_last_and_whole),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
