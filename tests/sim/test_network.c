/* The simulated network does what its conditions say, and nothing else. */
#include "sim/network.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define FRAMES 2000

struct outcome {
	unsigned arrived, overtaken;
	uint64_t last_arrival;
};

static struct outcome carry(struct network_conditions conditions)
{
	struct outcome outcome = { 0 };
	struct network network;
	unsigned newest = 0;

	network_init(&network, 1, &conditions);
	for (unsigned serial = 0; serial < FRAMES; serial++)
		network_send(&network, 3, &serial, sizeof(serial));
	for (struct frame *frame; (frame = network_advance(&network, NEVER)); free(frame)) {
		unsigned serial;

		assert_true(frame->to == 3 && frame->size == sizeof(serial));
		memcpy(&serial, frame->bytes, sizeof(serial));
		outcome.arrived++;
		outcome.overtaken += serial < newest;
		newest = MAX(newest, serial);
	}
	outcome.last_arrival = network.now;
	network_finish(&network);
	return outcome;
}

static void jitter_keeps_the_order(void **state)
{
	struct outcome outcome = carry((struct network_conditions){ .latency = 100, .jitter = 50 });

	assert_int_equal(outcome.arrived, FRAMES);
	assert_int_equal(outcome.overtaken, 0);
	assert_in_range(outcome.last_arrival, 101, 150);
}

static void a_tenth_is_lost_duplicated_or_overtaken(void **state)
{
	struct network_conditions lossy = { .loss_percent = 10 };
	struct network_conditions echoing = { .duplicate_percent = 10 };
	struct network_conditions straying = { .reorder_percent = 10, .reorder_delay = SECOND };

	assert_in_range(FRAMES - carry(lossy).arrived, FRAMES / 15, FRAMES / 7);
	assert_in_range(carry(echoing).arrived - FRAMES, FRAMES / 15, FRAMES / 7);
	assert_in_range(carry(straying).overtaken, FRAMES / 15, FRAMES / 7);
	assert_int_equal(carry(straying).arrived, FRAMES);
}

static void the_clock_stops_at_a_deadline_and_never_goes_back(void **state)
{
	struct network network;

	network_init(&network, 1, &(struct network_conditions){ .loss_percent = 100 });
	network_schedule(&network, 100, 0, "", 0);
	assert_null(network_advance(&network, 60));
	assert_null(network_advance(&network, 30));
	assert_int_equal(network.now, 60);
	assert_int_equal(network_next_arrival(&network), 100);
	network_finish(&network);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(jitter_keeps_the_order),
		cmocka_unit_test(a_tenth_is_lost_duplicated_or_overtaken),
		cmocka_unit_test(the_clock_stops_at_a_deadline_and_never_goes_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
