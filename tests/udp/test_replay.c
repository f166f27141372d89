/* Link replay between two ends, on the simulator's network. */
#include "sim/network.h"
#include "wire/replay.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SEEDS 15
#define PACKETS 1200
#define LATENCY (10 * MICROSECOND)

static struct network network;
static struct end {
	uint32_t to_send, sent, next_to_deliver;
	unsigned resent, given_up;
	bool may_skip;
	struct replay replay;
} ends[2];

static unsigned far_side(const struct end *end)
{
	return end == &ends[0];
}

/* A packet is its number after the BTH, and a length and a filler that follow from that. */
static size_t write_packet(uint32_t number, uint8_t *packet)
{
	size_t size = BTH_SIZE + 4 + (number % 7 < 3 ? PACKET_MAX_PAYLOAD : number % 64 * 4);

	memset(packet, 0, BTH_SIZE);
	memset(packet + BTH_SIZE, (uint8_t)number, size - BTH_SIZE);
	memcpy(packet + BTH_SIZE, &number, sizeof(number));
	return size;
}

static void resend(struct replay *replay, const uint8_t *frame, size_t size)
{
	struct end *end = container_of(replay, struct end, replay);

	end->resent++;
	network_send(&network, far_side(end), frame, size);
}

static void deliver(struct replay *replay, const uint8_t *packet, size_t size)
{
	struct end *end = container_of(replay, struct end, replay);
	uint8_t expected[PACKET_MAX_SIZE];
	uint32_t number;

	memcpy(&number, packet + BTH_SIZE, sizeof(number));
	if (end->may_skip)
		assert_true(number >= end->next_to_deliver);
	else
		assert_int_equal(number, end->next_to_deliver);
	assert_int_equal(size, write_packet(number, expected));
	assert_true(!memcmp(packet + BTH_SIZE, expected + BTH_SIZE, size - BTH_SIZE));
	end->next_to_deliver = number + 1;
}

static void start_end(struct end *end)
{
	static const struct replay_ops ops = { resend, deliver };

	replay_finish(&end->replay);
	memset(end, 0, sizeof(*end));
	replay_init(&end->replay, &ops, 1 + far_side(end), random_next(&network.random));
}

static void start(uint64_t seed, struct network_conditions conditions)
{
	conditions.latency = LATENCY;
	network_init(&network, seed, &conditions);
	start_end(&ends[0]);
	start_end(&ends[1]);
}

static void transmit(struct end *end)
{
	uint8_t frame[PACKET_MAX_SIZE + REPLAY_TAG_SIZE];

	for (; end->sent < end->to_send && replay_has_room(&end->replay, 1); end->sent++) {
		size_t size = write_packet(end->sent, frame);

		replay_send(&end->replay, frame, size);
		network_send(&network, far_side(end), frame, size + REPLAY_TAG_SIZE);
	}
	if (replay_owes_status(&end->replay)) {
		replay_write_status(&end->replay, 0, frame);
		network_send(&network, far_side(end), frame, REPLAY_STATUS_SIZE);
	}
	replay_start_timer(&end->replay, network.now, 2 * LATENCY);
}

/* Until both ends have fallen silent. */
static void run(void)
{
	for (;;) {
		transmit(&ends[0]);
		transmit(&ends[1]);

		uint64_t deadline = MIN(ends[0].replay.deadline, ends[1].replay.deadline);

		if (deadline == NEVER && network_next_arrival(&network) == NEVER)
			return;

		struct frame *frame = network_advance(&network, deadline);

		if (frame)
			replay_receive(&ends[frame->to].replay, frame->bytes, frame->size);
		for (struct end *end = ends; !frame && end < ends + 2; end++) {
			if (network.now >= end->replay.deadline)
				end->given_up +=
					!replay_expire(&end->replay, network.now, 2 * LATENCY);
		}
		free(frame);
	}
}

static void packets_arrive_once_and_in_order(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		start(seed, (struct network_conditions){ .loss_percent = seed % 5 * 3,
							 .duplicate_percent = seed % 3 * 5,
							 .reorder_percent = seed % 4 * 5,
							 .reorder_delay = 100 * MICROSECOND });
		ends[0].to_send = PACKETS;
		ends[1].to_send = seed % 2 * PACKETS;
		run();
		assert_int_equal(ends[1].next_to_deliver, ends[0].to_send);
		assert_int_equal(ends[0].next_to_deliver, ends[1].to_send);
	}
}

static void only_what_is_lost_is_sent_again(void **state)
{
	enum {
		MANY = 70000
	}; /* so that the sequence wraps */

	start(1, (struct network_conditions){ .loss_percent = 2 });
	ends[0].to_send = MANY;
	run();
	assert_int_equal(ends[1].next_to_deliver, MANY);
	assert_in_range(ends[0].resent, MANY / 100, MANY * 3 / 100);
}

static void it_gives_up_on_a_partition_and_starts_again(void **state)
{
	start(1, (struct network_conditions){ 0 });
	ends[0].to_send = 10;
	run();
	network.conditions.loss_percent = 100;
	ends[0].to_send = 20;
	run();
	assert_int_equal(ends[0].given_up, 1);
	/* Well inside the usual budget of the transport's retries. */
	assert_true(network.now < 134 * MILLISECOND);

	network.conditions.loss_percent = 0;
	ends[0].to_send = 30;
	ends[1].next_to_deliver = 20;
	run();
	assert_int_equal(ends[1].next_to_deliver, 30);
}

static void it_goes_on_with_a_peer_that_has_been_replaced(void **state)
{
	start(1, (struct network_conditions){ 0 });
	ends[0].to_send = ends[1].to_send = 100;
	run();
	start_end(&ends[1]);
	ends[1].may_skip = true;
	ends[1].to_send = 5;
	ends[0].next_to_deliver = 0;
	ends[0].to_send = 110;
	run();
	assert_int_equal(ends[0].next_to_deliver, 5);
	ends[0].to_send = 120;
	run();
	assert_int_equal(ends[1].next_to_deliver, 120);
}

static void a_frame_from_several_sessions_ago_changes_nothing(void **state)
{
	uint8_t straggler[PACKET_MAX_SIZE + REPLAY_TAG_SIZE];
	size_t size = write_packet(0, straggler);

	start(1, (struct network_conditions){ 0 });
	replay_send(&ends[0].replay, straggler, size);
	ends[0].sent = ends[0].to_send = 1;
	run();
	ends[1].may_skip = true;
	for (unsigned session = 1; session <= 3; session++) {
		network.conditions.loss_percent = 100;
		ends[0].to_send++;
		run();
		network.conditions.loss_percent = 0;
		ends[0].to_send++;
		run();
	}
	replay_receive(&ends[1].replay, straggler, size + REPLAY_TAG_SIZE);
	ends[0].to_send++;
	run();
	assert_int_equal(ends[0].given_up, 3);
	assert_int_equal(ends[1].next_to_deliver, ends[0].to_send);
}

static void ignore(struct replay *replay, const uint8_t *bytes, size_t size)
{
	assert_in_range(size, BTH_SIZE, PACKET_MAX_SIZE + REPLAY_TAG_SIZE);
}

/* The sanitizers are the judges. */
static void nonsense_stays_in_bounds(void **state)
{
	static const struct replay_ops ops = { ignore, ignore };
	struct replay *replay = &ends[0].replay;
	uint8_t frame[PACKET_MAX_SIZE + REPLAY_TAG_SIZE];

	start(1, (struct network_conditions){ 0 });
	replay->ops = &ops;
	for (uint32_t i = 0; i < 20000; i++) {
		size_t size = i % 2 ? REPLAY_STATUS_SIZE : BTH_SIZE + REPLAY_TAG_SIZE + i % 200;
		uint16_t tag[] = { htobe16(i / 1000 + 1), 0,
				   htobe16(replay->expected + random_below(&network.random, 1100)),
				   htobe16(replay->oldest + random_below(&network.random, 4) - 1) };

		if (replay_has_room(replay, 1))
			replay_send(replay, frame, write_packet(i, frame));
		replay_write_status(replay, 0, frame);
		random_fill(&network.random, frame + i % 3 % 2, size);
		memcpy(frame + size - sizeof(tag), tag, sizeof(tag));
		replay_receive(replay, frame, size);
		assert_in_range((uint16_t)(replay->next - replay->oldest), 0, REPLAY_FRAMES);
	}
	replay_finish(replay);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(packets_arrive_once_and_in_order),
		cmocka_unit_test(only_what_is_lost_is_sent_again),
		cmocka_unit_test(it_gives_up_on_a_partition_and_starts_again),
		cmocka_unit_test(it_goes_on_with_a_peer_that_has_been_replaced),
		cmocka_unit_test(a_frame_from_several_sessions_ago_changes_nothing),
		cmocka_unit_test(nonsense_stays_in_bounds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
