/* Batches are sorted by size, lose packets, and have their order restored. */
#include "sim/random.h"
#include "wire/sorting.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SEEDS 300
#define FLOWS 5

/* A packet has its flow and its number after the BTH. */
struct numbered {
	uint8_t bth[BTH_SIZE];
	uint32_t flow, number;
	uint8_t rest[100];
};

static struct flow {
	struct numbered batch[SORTED_PACKETS];
	struct sorted_packet order[SORTED_PACKETS];
	unsigned count, next;
	uint8_t serial;
	uint32_t numbered, delivered, expected;
} flows[FLOWS];

static uint64_t clock_reading;
static struct sorter sorter;

static uint64_t read_clock(void)
{
	return clock_reading;
}

static void deliver(void *context, const uint8_t *bytes, size_t size, uint8_t note)
{
	struct numbered packet;

	memcpy(&packet, bytes, size);
	assert_int_equal(note, (uint8_t)(packet.number + size));
	assert_in_range(packet.number, flows[packet.flow].expected, UINT32_MAX);
	flows[packet.flow].expected = packet.number + 1;
	flows[packet.flow].delivered++;
}

static int begin(void **state)
{
	memset(flows, 0, sizeof(flows));
	sorter = (struct sorter){ read_clock, deliver };
	sorter_init(&sorter);
	return 0;
}

static int end(void **state)
{
	sorter_finish(&sorter);
	return 0;
}

static void add(struct flow *flow, unsigned extra_bytes)
{
	struct numbered *packet = &flow->batch[flow->count];

	*packet = (struct numbered){ .flow = flow - flows, .number = flow->numbered++ };
	flow->order[flow->count++] =
		(struct sorted_packet){ packet->bth,
					offsetof(struct numbered, rest) + extra_bytes };
}

static void make_batch(struct flow *flow, struct random *random)
{
	unsigned count = random_between(random, 1, SORTED_PACKETS), odd = random_below(random, 100);

	flow->count = flow->next = 0;
	while (count--)
		add(flow, random_chance(random, odd) ? 20 * random_below(random, 6) : 80);
	sort_packets(flow->order, flow->count, &flow->serial);
}

static void pass_next(struct flow *flow)
{
	const struct sorted_packet *packet = &flow->order[flow->next++];
	const struct numbered *numbered = (const struct numbered *)packet->bytes;

	assert_true(packet_is_sorted(packet->bytes));
	sorter_take(&sorter, &(struct icrc_flow){ .source_port = flow - flows }, packet->bytes,
		    packet->size, numbered->number + packet->size, NULL);
}

static void each_size_leaves_in_one_stretch(void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		uint64_t seen = 0;

		make_batch(flows, &(struct random){ seed });
		for (unsigned i = 0; i < flows->count; i++) {
			uint64_t size = UINT64_C(1) << flows->order[i].size / 4;

			assert_true(!(seen & size) ||
				    flows->order[i - 1].size == flows->order[i].size);
			seen |= size;
		}
	}
}

static void flows_that_interleave_arrive_whole_and_in_order(void **state)
{
	struct random random = { 1 };

	for (unsigned step = 0; step < SEEDS * SORTED_PACKETS; step++) {
		struct flow *flow = &flows[random_below(&random, FLOWS)];

		if (flow->next == flow->count) {
			assert_int_equal(flow->delivered, flow->numbered);
			make_batch(flow, &random);
		}
		pass_next(flow);
	}
	assert_in_range(sorter.hold_count, 2, FLOWS);
}

/* Often all the timely packets are lost, for they are one GSO send. */
static void a_loss_costs_no_other_packet_and_not_the_order(void **state)
{
	struct random random = { 2 };
	uint32_t passed = 0;

	for (unsigned batch = 0; batch <= SEEDS; batch++) {
		unsigned loss = batch % 4 ? random_below(&random, 40) : 0;
		bool loses_timely = loss && random_chance(&random, 30);

		make_batch(flows, &random);
		while (flows->next < flows->count) {
			bool is_early =
				flows->order[flows->next].bytes[SORTING_FLAGS_BYTE] & SORTING_EARLY;

			if (random_chance(&random, loss) || (loses_timely && !is_early)) {
				flows->next++;
			} else {
				pass_next(flows);
				passed++;
			}
		}
		if (!loss)
			assert_int_equal(flows->delivered, passed);
	}
}

static void pass_early_packet_and_pause(void)
{
	flows->count = flows->next = 0;
	add(flows, 80);
	add(flows, 0);
	sort_packets(flows->order, flows->count, &flows->serial);
	pass_next(flows);
	clock_reading += SECOND;
}

static void a_pause_costs_only_what_is_left_of_a_batch_that_has_had_a_loss(void **state)
{
	pass_early_packet_and_pause();
	pass_early_packet_and_pause();
	pass_next(flows);
	assert_int_equal(flows->delivered, 2);
	assert_int_equal(flows->expected, 4);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_size_leaves_in_one_stretch),
		TEST(flows_that_interleave_arrive_whole_and_in_order),
		TEST(a_loss_costs_no_other_packet_and_not_the_order),
		TEST(a_pause_costs_only_what_is_left_of_a_batch_that_has_had_a_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
